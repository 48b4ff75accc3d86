#pragma once

#include <set>

#include "pserver/shard/shard_base.h"

namespace oarlock {

// Applies each slice as it comes, and only once. It holds no gradient, and a worker has one slice
// under way at a time, so a slow shard holds the workers back. Its step counts whole steps.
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

  // The ledger. Slices are numbered over all steps.
  uint64_t first_missing_;
  std::set<uint64_t> applied_beyond_;
};

}  // namespace oarlock
