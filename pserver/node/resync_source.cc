#include "pserver/node/resync_source.h"

namespace oarlock {
namespace {

size_t bytes_of(const Replay& replay) {
  size_t bytes = 0;
  for (const Push& push : replay.pushes) {
    bytes += sizeof(push) + push.dense.size() * sizeof(float);
    for (const auto& [ids, values, counts] : push.tables) {
      bytes += sizeof(SparseRows) + ids.size() * sizeof(Id) + values.size() * sizeof(float) +
               counts.size() * sizeof(uint32_t);
    }
  }
  return bytes;
}

}  // namespace

void ResyncSource::written(const SavedPart& part, Outbox& outbox) {
  resync_snapshot_->part = part;
  written_ = true;
  outbox.push_back({target_, *resync_snapshot_});
}

void ResyncSource::record(Replay replay) {
  // A push may point into a worker's whole gradient, which would stay alive with the other shards'
  // parts too. So the log keeps a copy.
  for (Push& push : replay.pushes)
    push.dense = Array<float>(std::vector(push.dense.begin(), push.dense.end()));
  bytes_ += bytes_of(replay);
  full_ |= bytes_ > most_bytes_;
  log_.push_back(std::move(replay));
}

void ResyncSource::handle(const ResyncRequest& request, Outbox& outbox) {
  if (request.since != since_ || !written_) return;
  if (!request.step) return outbox.push_back({target_, *resync_snapshot_});
  for (; !log_.empty() && log_.front().step < *request.step; log_.pop_front()) {
    bytes_ -= bytes_of(log_.front());
  }
  awaited_ = request.step;
  if (log_.empty()) {
    full_ = false;
    outbox.push_back({target_, CaughtUp{*request.step}});
  }
  answer(outbox);
}

void ResyncSource::answer(Outbox& outbox) {
  if (!awaited_ || log_.empty() || log_.back().step < *awaited_) return;
  if (log_.front().step <= *awaited_) {
    outbox.push_back({target_, log_[*awaited_ - log_.front().step]});
  }
  awaited_.reset();
}

}  // namespace oarlock
