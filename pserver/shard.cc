#include "pserver/shard.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace oarlock {

Shard::Shard(ShardOptions options, Store& store, ThreadPool& pool)
    : options_(std::move(options)),
      store_(store),
      sum_(store, options_.slices, pool),
      step_(options_.first_step),
      last_save_(options_.first_step),
      samples_(options_.first_samples) {}

void Shard::follow(const Plan& plan) {
  if (plan.version >= plan_.version) plan_ = plan;
}

void Shard::handle(const NodeId& sender, Message message, Outbox& outbox) {
  if (Pull* pull = std::get_if<Pull>(&message); pull != nullptr && fits(*pull)) {
    on_pull(sender, std::move(*pull), outbox);
  } else if (Push* push = std::get_if<Push>(&message); push != nullptr && fits(*push)) {
    on_push(sender, std::move(*push), outbox);
  } else {
    ++dropped_;
  }
}

bool Shard::fits(std::span<const Id> ids) const {
  if (ids.empty()) return true;
  uint64_t key = key_of(ids[0]);
  bool ascending = true;
  for (const Id id : ids.subspan(1)) ascending &= std::exchange(key, key_of(id)) < key_of(id);
  const Range& mine = store_.ranges().partitions;
  return ascending && mine.contains(partition_of(ids[0])) && mine.contains(partition_of_key(key));
}

bool Shard::fits(const Pull& pull) const {
  // Only a verdict, which needs our Ready, or our being alone lets a worker run a step ahead.
  if (pull.step > step_ && (pull.step > step_ + 1 || !(alone() || (pull.previous && ready_)))) {
    return false;
  }
  if (pull.previous && !(pull.previous->clip >= 0 && pull.previous->clip <= 1)) return false;
  return pull.ids.size() == store_.tables().size() &&
         std::all_of(pull.ids.begin(), pull.ids.end(), [&](const auto& ids) { return fits(ids); });
}

bool Shard::fits(const Push& push) const {
  if (push.step > step_ || !is_run(push.run, options_.slices) ||
      !(std::isfinite(push.totals.count) && push.totals.count >= 0) ||
      push.dense.size() != store_.ranges().floats.size() ||
      push.tables.size() != store_.tables().size()) {
    return false;
  }
  for (size_t t = 0; t < push.tables.size(); ++t) {
    const auto& [ids, values] = push.tables[t];
    if (values.size() != ids.size() * store_.tables()[t].spec().dim || !fits(ids)) return false;
  }
  return true;
}

void Shard::on_pull(const NodeId& sender, Pull pull, Outbox& outbox) {
  if (pull.step > step_ && !previous_.stop) {
    if (alone()) {
      Pull& held = early_pulls_[sender];
      if (pull.request >= held.request) held = std::move(pull);
      return;
    }
    commit(*pull.previous);
  }
  answer(sender, pull, outbox);
}

void Shard::answer(const NodeId& sender, const Pull& pull, Outbox& outbox) {
  if (pull.step < step_ || previous_.stop) {
    outbox.push_back({sender, Ahead{step_, previous_}});
    return;
  }
  Params params = store_.read(pull.ids);
  params.step = step_;
  params.request = pull.request;
  outbox.push_back({sender, std::move(params)});
}

void Shard::on_push(const NodeId& sender, Push push, Outbox& outbox) {
  if (push.step < step_ || previous_.stop) {
    outbox.push_back({sender, Ahead{step_, previous_}});
  } else if (ready_) {
    outbox.push_back({sender, *ready_});
  } else {
    awaiting_ready_.insert(sender);
    sum_.add(std::move(push));
    if (!sum_.first_missing_slice()) complete(outbox);
  }
}

void Shard::complete(Outbox& outbox) {
  Ready ready = sum_.finish(options_.clip_norm > 0);
  ready.step = step_;
  ready.stop = step_ + 1 >= options_.steps || plan_.stop;
  const auto due = [&](uint64_t period) { return (step_ + 1) % period == 0; };
  ready.save = ready.stop || (plan_.save_after && last_save_ <= *plan_.save_after) ||
               std::any_of(options_.save_periods.begin(), options_.save_periods.end(), due);

  if (alone()) {
    // Our own Ready is the whole verdict, which saves the workers a round trip.
    commit(verdict_of({&ready, 1}, options_.clip_norm));
    for (const auto& [worker, pull] : early_pulls_) answer(worker, pull, outbox);
    early_pulls_.clear();
  } else {
    for (const NodeId& worker : awaiting_ready_) outbox.push_back({worker, ready});
    ready_ = std::move(ready);
  }
  awaiting_ready_.clear();
}

void Shard::commit(const Verdict& verdict) {
  if (verdict.apply) {
    const Totals& totals = sum_.totals();
    if (totals.count > 0) store_.apply(sum_.gradient(), step_, verdict.clip / totals.count);
    samples_ += totals.samples;
    constexpr double kKept = 0.98;
    recent_ = {recent_.loss * kKept + totals.loss, recent_.count * kKept + totals.count};
  }
  ++step_;
  previous_ = verdict;
  wants_save_ = verdict.save;
  if (verdict.save) last_save_ = step_;
  ready_.reset();
  sum_.clear();
}

Progress Shard::progress() const {
  Progress progress{.step = previous_.apply ? step_ : step_ - 1,
                    .samples = samples_,
                    .loss = recent_.count > 0 ? recent_.loss / recent_.count : 0,
                    .dropped_messages = dropped_};
  for (const Table& table : store_.tables()) progress.rows += table.rows();
  if (wants_save_) {
    progress.activity = Activity::kSaving;
  } else if (previous_.stop) {
    progress.activity = previous_.apply ? Activity::kStopped : Activity::kNotFinite;
  } else if (const std::optional<size_t> missing = sum_.first_missing_slice()) {
    progress.activity = Activity::kAwaitingSlice;
    progress.subject = *missing;
  } else {
    progress.activity = Activity::kAwaitingVerdict;
  }
  return progress;
}

}  // namespace oarlock
