#pragma once

#include <functional>
#include <span>
#include <vector>

#include "pserver/store/commit.h"

namespace oarlock {

struct ShardOptions {
  size_t slices = 1;
  double clip_norm = 0;  // 0: no clipping.
  double divisor = 0;    // Of every update's summed gradient. 0: the count of its own terms.
  uint64_t first_step = 0;
  uint64_t first_samples = 0;  // Samples in the steps before that one.
  uint64_t steps = UINT64_MAX;
  std::vector<uint64_t> save_periods;  // Checkpoint at each multiple of any of these.
  // If not 0, this many workers run a script in lockstep. Their pushes give each step's slices.
  size_t lockstep_workers = 0;
  bool replicated = false;
  CommitDecision previous;         // Of first_step - 1.
  Totals trained;                  // In the steps before first_step.
  size_t memory_limit = SIZE_MAX;  // Of Store::bytes.
  // If set, it is told when the optimizer begins on a step's gradient, and when it is done.
  std::function<void(uint64_t step, bool done)> applying;
};

// A server's side of the protocol, in either mode. It owns no socket, clock, thread or file:
// messages come in through `handle` and leave through the outbox.
class ShardBase {
 public:
  virtual ~ShardBase() = default;

  // A message that does not fit the model or the protocol is dropped and counted.
  virtual void handle(const NodeId& sender, Message message, Outbox& outbox) = 0;

  // The job has halted, and its checkpoint is to be of `step`. `decision` is of the step before.
  virtual void stop_at(uint64_t step, const CommitDecision& decision) = 0;

  uint64_t step() const { return step_; }
  virtual Progress progress() const;  // Its step is the model's.
  const Totals& trained() const { return options_.trained; }

 protected:
  // `store` and `pool` must outlive the shard.
  ShardBase(ShardOptions options, Store& store, ThreadPool& pool);

  bool fits_model(const Pull& pull) const;
  bool fits_model(const Push& push) const;
  Params read(const Pull& pull);
  // Commits `sum_`, and counts its samples. `step` is the one that `applying` is told.
  void apply(const CommitDecision& decision, StepCount when, uint64_t step);
  // Whether the memory limit leaves no room for a step after the one in `sum_`. It stays so.
  bool fills_memory();

  ShardOptions options_;
  Store& store_;
  StepSum sum_;
  uint64_t step_;
  uint64_t samples_;
  uint64_t dropped_ = 0;

 private:
  bool fits_model(std::span<const Id> ids) const;

  bool full_ = false;
  Totals recent_;  // Decaying sums, for the progress line.
};

}  // namespace oarlock
