#include "pserver/shard/shard.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/core/check.h"
#include "common/core/limits.h"

namespace oarlock {

Shard::Shard(ShardOptions options, Store& store, ThreadPool& pool)
    : ShardBase(std::move(options), store, pool),
      buckets_(store),
      previous_(options_.previous),
      last_save_(step_),
      model_step_(step_),
      last_delta_(step_) {
  if (options_.publishes) store.track_changes();
  if (options_.window_rows > 0 && store.options().shard == 0)
    window_.emplace(options_.scored_outputs, options_.window_rows);
  if (options_.lockstep_workers > 0)
    barrier_.emplace(options_.lockstep_workers, options_.scripts_save);
}

void Shard::follow(const Plan& plan) {
  if (plan.version >= plan_.version) plan_ = plan;
  if (barrier_ && plan_.directive == Directive::kFinish) finish();
}

// A script may have died after its commit decision had reached only some shards. So each shard
// first reports its step and falls silent, until the plan says how far the furthest has got.
void Shard::finish() {
  if (!options_.scripts_save && !finished_after_) finished_after_ = previous_;
  if (awaits_last_step()) {
    if (!plan_.save_at) return;
    stop_at(*plan_.save_at, plan_.last_decision);
  }
  if (previous_.stop) return;
  step_ = barrier_->last_checkpoint_number(step_);
  wants_save_ = !options_.scripts_save;
  previous_ = {.save = wants_save_, .stop = true};
}

void Shard::handle(const NodeId& sender, Message message, Outbox& outbox) {
  if (awaits_last_step()) return;  // Its report must stay true. The worker will ask again.
  const auto* command = std::get_if<Command>(&message);
  if (is_early(message) || (barrier_ && !barrier_->has_member(sender))) {
    ++dropped_;
    return;
  }
  if (command != nullptr && barrier_) {
    if (!barrier_->command(sender, *command, outbox)) ++dropped_;
  } else if (Pull* pull = std::get_if<Pull>(&message); pull != nullptr && fits(*pull)) {
    on_pull(sender, std::move(*pull), outbox);
  } else if (Push* push = std::get_if<Push>(&message); push != nullptr && fits(*push)) {
    on_push(sender, std::move(*push), outbox);
  } else if (const auto* hint = std::get_if<Prefetch>(&message);
             hint != nullptr && fits_model(hint->ids)) {
    if (hint->step >= step_ && hint->step <= step_ + 2 * kPrefetchSteps && !previous_.stop)
      store_.prefetch(hint->step, hint->ids);
  } else if (Probe* probe = std::get_if<Probe>(&message)) {
    probe->held =
        probe->step == step_ && awaiting_prepared_.contains(sender) && sum_.holds(probe->slices);
    outbox.push_back({sender, *probe});
  } else if (GradientBucket* bucket = std::get_if<GradientBucket>(&message);
             bucket != nullptr && fits(*bucket)) {
    if (bucket->step == step_ && !prepared_) buckets_.add(sender, *bucket);
  } else {
    ++dropped_;
  }
}

bool Shard::is_early(const Message& message) const {
  if (const auto* push = std::get_if<Push>(&message)) return push->step > step_;
  if (const auto* bucket = std::get_if<GradientBucket>(&message)) return bucket->step > step_;
  // A worker can be one step ahead only with a commit decision, which needs this shard's Prepared,
  // or if this shard is the only one.
  const auto* pull = std::get_if<Pull>(&message);
  return pull != nullptr && pull->step > step_ &&
         (pull->step > step_ + 1 || !(alone() || (pull->previous && prepared_)));
}

bool Shard::fits(const Pull& pull) const {
  return (!pull.previous || (pull.previous->clip >= 0 && pull.previous->clip <= 1)) &&
         fits_model(pull.ids);
}

bool Shard::fits(const Push& push) const {
  if (lockstep() && (push.slices == 0 || push.slices > limits::kBatch)) return false;
  if (lockstep() && push.slice_range == Range()) return true;
  return is_slice_range(push.slice_range, lockstep() ? push.slices : options_.slices) &&
         fits_model(push);
}

bool Shard::fits(const GradientBucket& bucket) const {
  const size_t floats = store_.exchanged_floats();
  return is_slice_range(bucket.slice_range, options_.slices) && bucket.first < floats &&
         bucket.values.size() <= floats - bucket.first;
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
    outbox.push_back({sender, StaleStep{step_, previous_}});
    return;
  }
  // If every shard answers Prepared, the worker has nothing to compute, and commits the step.
  if (prepared_ && !lockstep() && !is_scoring(pull.purpose)) outbox.push_back({sender, *prepared_});
  outbox.push_back({sender, read(pull)});
}

void Shard::on_push(const NodeId& sender, Push push, Outbox& outbox) {
  if (push.step < step_ || previous_.stop) {
    outbox.push_back({sender, StaleStep{step_, previous_}});
  } else if (prepared_) {
    outbox.push_back({sender, *prepared_});
  } else if (push.slice_range.size() > 0 && !(options_.scripts_save && push.omits_dense()) &&
             !buckets_.complete(sender, push)) {
    ++dropped_;
  } else {
    if (barrier_) {
      barrier_->push(sender, push, model_step_);
      sum_.set_slices(push.slices);
    }
    awaiting_prepared_.insert(sender);
    if (push.slice_range.size() > 0) sum_.add(std::move(push));
    complete_if_able(outbox);
  }
}

std::optional<Command> Shard::due_command() const {
  std::optional<Command> due = barrier_ && !wants_save_ ? barrier_->due_command() : std::nullopt;
  // A script would take a change after the last checkpoint for a part of it.
  return due && previous_.stop && !due->only_reads() ? std::nullopt : due;
}

void Shard::restored(uint64_t model_step, uint64_t samples) {
  model_step_ = model_step;
  samples_ = samples;
}

void Shard::saved(Outbox& outbox) {
  wants_save_ = false;
  last_save_ = step_;
  complete_if_able(outbox);
}

bool Shard::wants_delta() const {
  return options_.publishes && last_delta_ < step_ && previous_.apply &&
         (previous_.publish || plan_.publish_at == step_);
}

Delta Shard::take_delta() {
  Delta delta = store_.take_changes();
  delta.from = std::exchange(last_delta_, step_);
  delta.step = step_;
  delta.samples = samples_;
  return delta;
}

bool Shard::is_delta_due() const {
  return (plan_.publish_period > 0 && (step_ + 1) % plan_.publish_period == 0) ||
         (plan_.publish_after && last_delta_ <= *plan_.publish_after);
}

void Shard::hold(bool held, Outbox& outbox) {
  held_ = held;
  complete_if_able(outbox);
}

void Shard::replay(Replay replay, Outbox& outbox) {
  if (replay.step != step_ || wants_save_ || wants_delta() || previous_.stop) return;
  if (!prepared_) {
    for (Push& push : replay.pushes) {
      if (fits(push) && push.dense.size() == store_.exchanged_floats()) sum_.add(std::move(push));
    }
    if (sum_.first_missing_slice()) return;
    sum_.finish(false);
  }
  commit(replay.decision);
  for (const NodeId& worker : awaiting_prepared_)
    outbox.push_back({worker, StaleStep{step_, previous_}});
  awaiting_prepared_.clear();
}

// Another shard has applied the step, so by the commit rule this one holds its whole gradient.
void Shard::stop_at(uint64_t step, const CommitDecision& decision) {
  if (step == step_ + 1 && prepared_) commit(decision);
}

void Shard::complete_if_able(Outbox& outbox) {
  // A worker may have a later plan. The shard waits for it, so as to see any `publish_at` first.
  if (prepared_ || wants_save_ || wants_delta() || step_ >= plan_.available || held_ ||
      plan_.halts() || previous_.stop || sum_.first_missing_slice() ||
      (barrier_ && !barrier_->all_have_pushed())) {
    return;
  }
  Prepared prepared =
      prepare_step(store_, sum_, model_step_, {options_.clip_norm, options_.divisor});
  prepared.step = step_;
  if (options_.replicated) prepared.digest = store_.digest(sum_.gradient(), step_);
  prepared.stop = fills_memory() || step_ + 1 >= options_.steps || plan_.stops();
  const auto due = [&](uint64_t period) { return (step_ + 1) % period == 0; };
  prepared.save = prepared.stop || (plan_.save_after && last_save_ <= *plan_.save_after) ||
                  std::any_of(options_.save_periods.begin(), options_.save_periods.end(), due);
  prepared.publish = options_.publishes && (prepared.stop || is_delta_due());
  if (options_.scripts_save) {
    prepared.stop = false;
    prepared.save = barrier_->is_asked_to_save();
  }

  if (alone()) {
    // A lone shard's own Prepared settles the commit decision, which saves the workers a round
    // trip.
    commit(decide_commit({&prepared, 1}, options_.clip_norm, options_.divisor));
    for (const auto& [worker, pull] : early_pulls_) answer(worker, pull, outbox);
    early_pulls_.clear();
  } else {
    for (const NodeId& worker : awaiting_prepared_) outbox.push_back({worker, prepared});
    prepared_ = std::move(prepared);
  }
  if (barrier_) barrier_->end_step();
  awaiting_prepared_.clear();
}

void Shard::commit(const CommitDecision& decision) {
  OARLOCK_CHECK(!previous_.stop && !wants_save_);  // A snapshot that is due comes first.
  if (record_) record_({step_, sum_.pushes(), decision});
  if (decision.apply) apply(decision, model_step_++, step_);
  ++step_;
  if (window_ && decision.apply) window_->add(sum_.pushes(), sum_.totals());
  if (window_ && (step_ >= plan_.available || decision.stop)) window_->measure();
  previous_ = decision;
  if (lockstep() && !decision.apply) previous_.stop = false;  // The scripts decide what follows.
  wants_save_ = decision.save && !options_.scripts_save;
  prepared_.reset();
  sum_.clear();
  buckets_.clear();
}

void Shard::tick(Millis now) {
  const bool waits = plan_.started && !lockstep() && !previous_.stop && step_ < plan_.available;
  late_.note(now, step_, waits ? sum_.first_missing_slice() : std::nullopt, sum_.held_share());
}

Progress Shard::progress() const {
  Progress progress = ShardBase::progress();
  progress.step = model_step_;
  progress.server.delta = last_delta_;
  progress.server.halted = finished_after_;
  progress.server.late_slices = late_.late();
  if (window_) progress.server.recent = window_->metrics();
  if (finished_after_) progress.subject = step_;  // For Coordinator::name_last_step.
  if (wants_save_) {
    progress.activity = Activity::kSaving;
  } else if (held_ || awaits_last_step()) {
    progress.activity = Activity::kHeld;
  } else if (previous_.stop) {
    progress.activity = previous_.apply ? Activity::kStopped : Activity::kNotFinite;
  } else if (step_ >= plan_.available) {
    progress.activity = Activity::kStandingBy;
  } else if (lockstep() && !prepared_) {
    const std::optional<uint32_t> awaited = barrier_->awaited_worker();
    progress.activity = awaited ? Activity::kAwaitingWorker : Activity::kStandingBy;
    progress.subject = awaited.value_or(0);
  } else if (const std::optional<size_t> missing = sum_.first_missing_slice()) {
    progress.activity = Activity::kAwaitingSlice;
    progress.subject = *missing;
  } else {
    progress.activity = Activity::kAwaitingDecision;
  }
  return progress;
}

}  // namespace oarlock
