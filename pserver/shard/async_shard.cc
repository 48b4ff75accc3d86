#include "pserver/shard/async_shard.h"

#include <utility>

namespace oarlock {

AsyncShard::AsyncShard(ShardOptions options, Store& store, ThreadPool& pool)
    : ShardBase(std::move(options), store, pool), first_missing_(step_ * options_.slices) {
  sum_.set_slices(1);
}

bool AsyncShard::fits(const Push& push) const {
  return push.step < options_.steps && push.slice_range.first < options_.slices &&
         push.slice_range.size() == 1 && push.clip >= 0 && push.clip <= 1 &&
         push.dense.size() == store_.exchanged_floats() && fits_model(push);
}

void AsyncShard::handle(const NodeId& sender, Message message, Outbox& outbox) {
  if (const auto* probe = std::get_if<Probe>(&message)) return outbox.push_back({sender, *probe});
  if (const auto* pull = std::get_if<Pull>(&message); pull != nullptr && fits_model(pull->ids)) {
    outbox.push_back({sender, read(*pull)});
    return;
  }
  if (auto* push = std::get_if<Push>(&message); push != nullptr && fits(*push)) {
    const SliceAck applied{push->step, push->slice_range.first};
    if (apply_once(std::move(*push))) return outbox.push_back({sender, applied});
  }
  ++dropped_;
}

// Returns false, having changed nothing, if the gradient is not finite.
bool AsyncShard::apply_once(Push push) {
  const uint64_t number = push.step * options_.slices + push.slice_range.first;
  if (number < first_missing_ || applied_beyond_.contains(number)) return true;

  const StepCount when(push.step, first_missing_ + applied_beyond_.size());
  const uint64_t step = push.step;
  const double clip = push.clip;
  push.slice_range = {0, 1};
  sum_.add(std::move(push));
  const Prepared own = prepare_step(store_, sum_, step, {});
  fills_memory();  // The coordinator then stops the job.
  // No commit decision joins the shards, so each keeps to its own share of max_rows.
  if (own.finite) apply({.clip = clip, .oldest_kept = oldest_kept({&own, 1})}, when, step);
  sum_.clear();
  if (!own.finite) return false;

  applied_beyond_.insert(number);
  while (applied_beyond_.erase(first_missing_) > 0) ++first_missing_;
  step_ = first_missing_ / options_.slices;
  return true;
}

Progress AsyncShard::progress() const {
  Progress progress = ShardBase::progress();
  progress.activity = Activity::kAwaitingSlice;
  progress.subject = first_missing_ % options_.slices;
  return progress;
}

}  // namespace oarlock
