#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "common/protocol/messages.h"
#include "pserver/pieces.h"
#include "pserver/step_sum.h"
#include "pserver/store.h"

namespace oarlock {

struct ShardOptions {
  size_t slices = 1;
  double clip_norm = 0;  // 0: no clipping.
  uint64_t first_step = 0;
  uint64_t first_samples = 0;  // Samples in the steps before that one.
  uint64_t steps = UINT64_MAX;
  std::vector<uint64_t> save_periods;  // Checkpoint at each multiple of any of these.
  // If not 0, this many workers run a script in lockstep. Their pushes give each step's slices.
  size_t lockstep_workers = 0;
};

// A server's side of the protocol. It owns no socket, clock, thread or file: messages come in
// through `handle` and leave through the outbox.
//
// The commit rule: step s is applied only on a verdict, and a verdict exists only once every shard
// is Ready. So if any shard has advanced, all hold the whole gradient; and if none has, all can
// still serve step s to another worker.
class Shard {
 public:
  // `store` and `pool` must outlive the shard.
  Shard(ShardOptions options, Store& store, ThreadPool& pool);

  // A message that does not fit the model or the protocol is dropped and counted. Throws
  // InputError if workers in lockstep disagree on what to do.
  void handle(const NodeId& sender, Message message, Outbox& outbox);
  void follow(const Plan& plan);

  // When true, the driver must save the store and call `saved` before it hands over more messages.
  bool wants_save() const { return wants_save_; }
  void saved() { wants_save_ = false; }

  // An order that every worker has given. The driver must obey it and call `obeyed` before it hands
  // over more messages.
  std::optional<Order> due_order() const;
  void obeyed(Done done, Outbox& outbox);
  // The driver has put another model in the store. Steps on the wire count on regardless.
  void restored(uint64_t model_step, uint64_t samples);

  uint64_t step() const { return step_; }
  Progress progress() const;  // Its step is the model's.

 private:
  bool fits(std::span<const Id> ids) const;
  bool fits(const Pull& pull) const;
  bool fits(const Push& push) const;
  bool fits(const Piece& piece) const;
  void on_pull(const NodeId& sender, Pull pull, Outbox& outbox);
  void on_push(const NodeId& sender, Push push, Outbox& outbox);
  void on_order(const NodeId& sender, const Order& order, Outbox& outbox);
  void join_step(const NodeId& sender, const Push& push);
  void complete(Outbox& outbox);
  void commit(const Verdict& verdict);
  void answer(const NodeId& sender, const Pull& pull, Outbox& outbox);
  bool alone() const { return store_.options().shards == 1 && !lockstep(); }
  bool lockstep() const { return options_.lockstep_workers > 0; }

  ShardOptions options_;
  Store& store_;
  StepSum sum_;
  Pieces pieces_;

  uint64_t step_;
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

  uint64_t model_step_;
  uint64_t samples_;
  Totals recent_;  // Decaying sums, for the progress line.
  uint64_t dropped_ = 0;
};

}  // namespace oarlock
