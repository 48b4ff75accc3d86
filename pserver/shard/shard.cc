#include "pserver/shard/shard.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/core/error.h"
#include "common/core/limits.h"

namespace oarlock {

namespace {

InputError out_of_step(const NodeId& one, const NodeId& other) {
  return InputError(
      "{} and {} are doing different things; every worker must train, set parameters, save and "
      "load alike, in the same order",
      to_string(one), to_string(other));
}

}  // namespace

Shard::Shard(ShardOptions options, Store& store, ThreadPool& pool)
    : ShardBase(std::move(options), store, pool),
      pieces_(store),
      previous_(options_.previous),
      last_save_(step_),
      model_step_(step_) {}

void Shard::follow(const Plan& plan) {
  if (plan.version >= plan_.version) plan_ = plan;
  if (!plan_.finish || previous_.stop) return;
  // The checkpoint must count as later than any other. Counting the orders in means that shards
  // caught on either side of a step or an order report different numbers, and make no checkpoint.
  step_ += 1 + last_done_.number;
  previous_ = {.save = true, .stop = true};
  wants_save_ = true;
}

void Shard::handle(const NodeId& sender, Message message, Outbox& outbox) {
  const auto* order = std::get_if<Order>(&message);
  if (is_early(message) ||
      (lockstep() && (sender.role != Role::kWorker || sender.rank >= options_.lockstep_workers))) {
    ++dropped_;
    return;
  }
  if (order != nullptr && lockstep() && order->number <= last_done_.number + 1) {
    on_order(sender, *order, outbox);
  } else if (Pull* pull = std::get_if<Pull>(&message); pull != nullptr && fits(*pull)) {
    on_pull(sender, std::move(*pull), outbox);
  } else if (Push* push = std::get_if<Push>(&message); push != nullptr && fits(*push)) {
    on_push(sender, std::move(*push), outbox);
  } else if (Probe* probe = std::get_if<Probe>(&message)) {
    probe->held =
        probe->step == step_ && awaiting_ready_.contains(sender) && sum_.holds(probe->slices);
    outbox.push_back({sender, *probe});
  } else if (Piece* piece = std::get_if<Piece>(&message); piece != nullptr && fits(*piece)) {
    if (piece->step == step_ && !ready_) pieces_.add(sender, *piece);
  } else {
    ++dropped_;
  }
}

bool Shard::is_early(const Message& message) const {
  if (const auto* push = std::get_if<Push>(&message)) return push->step > step_;
  if (const auto* piece = std::get_if<Piece>(&message)) return piece->step > step_;
  // Only a verdict, which needs our Ready, or our being alone lets a worker run a step ahead.
  const auto* pull = std::get_if<Pull>(&message);
  return pull != nullptr && pull->step > step_ &&
         (pull->step > step_ + 1 || !(alone() || (pull->previous && ready_)));
}

bool Shard::fits(const Pull& pull) const {
  return (!pull.previous || (pull.previous->clip >= 0 && pull.previous->clip <= 1)) &&
         fits_model(pull);
}

bool Shard::fits(const Push& push) const {
  if (lockstep() && (push.slices == 0 || push.slices > limits::kBatch)) return false;
  if (lockstep() && push.run == Range()) return true;
  return is_run(push.run, lockstep() ? push.slices : options_.slices) && fits_model(push);
}

bool Shard::fits(const Piece& piece) const {
  const size_t floats = store_.exchanged_floats();
  return is_run(piece.run, options_.slices) && piece.first < floats &&
         piece.values.size() <= floats - piece.first;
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
  // If every shard says so, the worker has nothing to compute, and commits the step.
  if (ready_ && !lockstep() && !is_scoring(pull.purpose)) outbox.push_back({sender, *ready_});
  outbox.push_back({sender, read(pull)});
}

void Shard::on_push(const NodeId& sender, Push push, Outbox& outbox) {
  if (push.step < step_ || previous_.stop) {
    outbox.push_back({sender, Ahead{step_, previous_}});
  } else if (ready_) {
    outbox.push_back({sender, *ready_});
  } else if (push.run.size() > 0 && !pieces_.complete(sender, push)) {
    ++dropped_;
  } else {
    if (lockstep()) join_step(sender, push);
    awaiting_ready_.insert(sender);
    if (push.run.size() > 0) sum_.add(std::move(push));
    complete_if_able(outbox);
  }
}

void Shard::join_step(const NodeId& sender, const Push& push) {
  if (!ordered_by_.empty()) throw out_of_step(sender, *ordered_by_.begin());
  if (awaiting_ready_.empty()) {
    batch_ = {push.batch, push.slices};
    sum_.set_slices(push.slices);
  } else if (batch_ != std::pair(push.batch, push.slices)) {
    throw InputError(
        "{} and {} were fed different batches in step {}; feed each worker the whole batch, and "
        "seed any shuffling alike",
        to_string(*awaiting_ready_.begin()), to_string(sender), model_step_ + 1);
  }
}

void Shard::on_order(const NodeId& sender, const Order& order, Outbox& outbox) {
  if (order.number == last_done_.number) outbox.push_back({sender, last_done_});
  if (order.number <= last_done_.number) return;
  if (!awaiting_ready_.empty()) throw out_of_step(sender, *awaiting_ready_.begin());
  if (!ordered_by_.empty() && order != order_) throw out_of_step(sender, *ordered_by_.begin());
  order_ = order;
  ordered_by_.insert(sender);
}

std::optional<Order> Shard::due_order() const {
  if (!lockstep() || wants_save_ || ordered_by_.size() < options_.lockstep_workers)
    return std::nullopt;
  return order_;
}

void Shard::obeyed(Done done, Outbox& outbox) {
  done.number = order_.number;
  last_done_ = done;
  for (const NodeId& worker : ordered_by_) outbox.push_back({worker, done});
  ordered_by_.clear();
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

void Shard::hold(bool held, Outbox& outbox) {
  held_ = held;
  complete_if_able(outbox);
}

void Shard::replay(Replay replay, Outbox& outbox) {
  if (replay.step != step_ || wants_save_ || previous_.stop) return;
  if (!ready_) {
    for (Push& push : replay.pushes) {
      if (fits(push) && push.dense.size() == store_.exchanged_floats()) sum_.add(std::move(push));
    }
    if (sum_.first_missing_slice()) return;
    sum_.finish(false);
  }
  commit(replay.verdict);
  for (const NodeId& worker : awaiting_ready_) outbox.push_back({worker, Ahead{step_, previous_}});
  awaiting_ready_.clear();
}

// Another shard has applied the step, so by the commit rule this one holds its whole gradient.
void Shard::settle_at(uint64_t step, const Verdict& verdict) {
  if (step == step_ + 1 && ready_) commit(verdict);
}

void Shard::complete_if_able(Outbox& outbox) {
  if (ready_ || wants_save_ || held_ || plan_.halt || previous_.stop ||
      sum_.first_missing_slice() || awaiting_ready_.size() < options_.lockstep_workers) {
    return;
  }
  Ready ready = sum_.finish(options_.clip_norm > 0);
  ready.step = step_;
  ready.surpluses = store_.surpluses(sum_.gradient(), model_step_);
  if (options_.replicated) ready.digest = store_.digest(sum_.gradient(), step_);
  ready.stop = fills_memory() || step_ + 1 >= options_.steps || plan_.stop;
  const auto due = [&](uint64_t period) { return (step_ + 1) % period == 0; };
  ready.save = ready.stop || (plan_.save_after && last_save_ <= *plan_.save_after) ||
               std::any_of(options_.save_periods.begin(), options_.save_periods.end(), due);

  if (alone()) {
    // Our own Ready is the whole verdict, which saves the workers a round trip.
    commit(verdict_of({&ready, 1}, options_.clip_norm, options_.divisor));
    for (const auto& [worker, pull] : early_pulls_) answer(worker, pull, outbox);
    early_pulls_.clear();
  } else {
    for (const NodeId& worker : awaiting_ready_) outbox.push_back({worker, ready});
    ready_ = std::move(ready);
  }
  awaiting_ready_.clear();
}

void Shard::commit(const Verdict& verdict) {
  if (record_) record_({step_, sum_.pushes(), verdict});
  if (verdict.apply) {
    const Totals& totals = sum_.totals();
    if (options_.applying) options_.applying(step_, false);
    if (totals.count > 0)
      store_.apply(sum_.gradient(), model_step_, verdict.clip / divisor(), verdict.oldest_kept);
    if (options_.applying) options_.applying(step_, true);
    ++model_step_;
    count(totals);
  }
  ++step_;
  previous_ = verdict;
  if (lockstep() && !verdict.apply) previous_.stop = false;  // The scripts decide what follows.
  wants_save_ = verdict.save;
  ready_.reset();
  sum_.clear();
  pieces_.clear();
}

Progress Shard::progress() const {
  Progress progress = ShardBase::progress();
  progress.step = model_step_;
  if (wants_save_) {
    progress.activity = Activity::kSaving;
  } else if (held_) {
    progress.activity = Activity::kHeld;
  } else if (previous_.stop) {
    progress.activity = previous_.apply ? Activity::kStopped : Activity::kNotFinite;
  } else if (lockstep() && !ready_) {
    const std::set<NodeId>& came = ordered_by_.empty() ? awaiting_ready_ : ordered_by_;
    progress.activity = came.empty() ? Activity::kStandingBy : Activity::kAwaitingWorker;
    while (came.contains({Role::kWorker, static_cast<uint32_t>(progress.subject)}))
      ++progress.subject;
  } else if (const std::optional<size_t> missing = sum_.first_missing_slice()) {
    progress.activity = Activity::kAwaitingSlice;
    progress.subject = *missing;
  } else {
    progress.activity = Activity::kAwaitingVerdict;
  }
  return progress;
}

}  // namespace oarlock
