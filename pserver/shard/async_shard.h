#pragma once

#include <set>

#include "pserver/shard/shard_base.h"

namespace oarlock {

// A server's side of the asynchronous protocol. It applies each slice as it comes, and only once.
// It holds no gradient, and a worker has one slice under way at a time, so a slow shard holds the
// workers back. Its step counts whole steps. A Server owns it, and calls it on its working thread.
class AsyncShard final : public ShardBase {
 public:
  AsyncShard(ShardOptions options, Store& store, ThreadPool& pool);

  void handle(const NodeId& sender, Message message, Outbox& outbox) override;
  // Slices of later steps that it has applied stay in, and a resumed job computes them again.
  void stop_at(uint64_t step, const CommitDecision& /*decision*/) override { step_ = step; }
  Progress progress() const override;

 private:
  bool fits(const Push& push) const;
  bool apply_once(Push push);

  // Records which slices have been applied. Slices are numbered over all steps.
  uint64_t first_missing_;
  std::set<uint64_t> applied_beyond_;
};

}  // namespace oarlock
