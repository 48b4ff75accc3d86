#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "pserver/shard/pieces.h"
#include "pserver/shard/shard_base.h"

namespace oarlock {

// The synchronous protocol.
//
// The commit rule: step s is applied only on a verdict, and a verdict exists only once every copy
// of every shard is Ready. So if any has advanced, all hold the whole gradient; and if none has,
// all can still serve step s to another worker.
class Shard final : public ShardBase {
 public:
  Shard(ShardOptions options, Store& store, ThreadPool& pool);

  // Throws InputError if workers in lockstep disagree on what to do.
  void handle(const NodeId& sender, Message message, Outbox& outbox) override;
  void follow(const Plan& plan);
  void settle_at(uint64_t step, const Verdict& verdict) override;
  Progress progress() const override;
  const Verdict& previous() const { return previous_; }

  // While true the store does not change. The driver takes a snapshot, and calls `saved`.
  bool wants_save() const { return wants_save_; }
  void saved(Outbox& outbox);

  // For the source of a refill: `record` is told of each step as it is applied, and while held the
  // shard completes no more.
  void set_record(std::function<void(Replay)> record) { record_ = std::move(record); }
  void hold(bool held, Outbox& outbox);

  // For the copy that is refilled. It applies the replay if that is of its step.
  void replay(Replay replay, Outbox& outbox);
  // Whether a worker's message would be dropped only because the shard has not got so far.
  bool is_early(const Message& message) const;

  // An order that every worker has given. The driver must obey it and call `obeyed`.
  std::optional<Order> due_order() const;
  void obeyed(Done done, Outbox& outbox);
  // The driver has put another model in the store. Steps on the wire count on regardless.
  void restored(uint64_t model_step, uint64_t samples);

 private:
  bool fits(const Pull& pull) const;
  bool fits(const Push& push) const;
  bool fits(const Piece& piece) const;
  void on_pull(const NodeId& sender, Pull pull, Outbox& outbox);
  void on_push(const NodeId& sender, Push push, Outbox& outbox);
  void on_order(const NodeId& sender, const Order& order, Outbox& outbox);
  void join_step(const NodeId& sender, const Push& push);
  void complete_if_able(Outbox& outbox);
  void commit(const Verdict& verdict);
  void answer(const NodeId& sender, const Pull& pull, Outbox& outbox);
  bool alone() const { return store_.options().shards == 1 && !options_.replicated && !lockstep(); }
  bool lockstep() const { return options_.lockstep_workers > 0; }

  Pieces pieces_;
  Verdict previous_;            // Of step_ - 1.
  std::optional<Ready> ready_;  // Set once step_ is complete.
  std::set<NodeId> awaiting_ready_;
  std::map<NodeId, Pull> early_pulls_;  // For step_ + 1; only a lone shard gets them.

  // In lockstep.
  std::pair<uint64_t, size_t> batch_;  // The hash and the slices of step_.
  Order order_;
  std::set<NodeId> ordered_by_;
  Done last_done_;

  Plan plan_;
  uint64_t last_save_;
  bool wants_save_ = false;
  std::function<void(Replay)> record_;
  bool held_ = false;
  uint64_t model_step_;
};

}  // namespace oarlock
