#pragma once

#include <functional>
#include <span>
#include <vector>

#include "pserver/store/commit.h"

namespace oarlock {

struct ShardOptions {
  size_t slices = 1;
  double clip_norm = 0;  // 0: no clipping.
  // Divides every update's summed gradient. 0 means the count of the gradient's own terms.
  double divisor = 0;
  uint64_t first_step = 0;
  uint64_t first_samples = 0;  // The samples in the steps before first_step.
  uint64_t steps = UINT64_MAX;
  std::vector<uint64_t> save_periods;  // Checkpoint at each multiple of any of these.
  // If not 0, this many workers run a script in lockstep. Their pushes give each step's slices.
  size_t lockstep_workers = 0;
  // In lockstep: the scripts make all checkpoints, by commands, and decide when to stop. The shard
  // only passes Push::save on to all of them.
  bool scripts_save = false;
  bool replicated = false;
  CommitDecision previous;         // The commit decision of first_step - 1.
  Totals trained;                  // The totals of the steps before first_step.
  size_t memory_limit = SIZE_MAX;  // The limit on Store::bytes.
  // If set, called when the optimizer begins on a step's gradient, and when it is done.
  std::function<void(uint64_t step, bool done)> applying;
  bool publishes = false;
  // For a job that follows a stream: the size of its ScoreWindow, and what the pushes score.
  size_t window_rows = 0;
  std::vector<ScoredOutput> scored_outputs;
};

// What the synchronous and the asynchronous shard have in common. A shard owns no socket, clock,
// thread or file: messages come in through `handle` and leave through the outbox. A Server owns it,
// and calls it on its working thread.
class ShardBase {
 public:
  virtual ~ShardBase() = default;

  // A message that does not fit the model or the protocol is dropped and counted.
  virtual void handle(const NodeId& sender, Message message, Outbox& outbox) = 0;

  // The job has halted, and its checkpoint is to be of `step`. `decision` is the commit decision of
  // step - 1.
  virtual void stop_at(uint64_t step, const CommitDecision& decision) = 0;

  uint64_t step() const { return step_; }
  // Reports the model's step, which in lockstep may differ from `step()`.
  virtual Progress progress() const;
  const Totals& trained() const { return options_.trained; }

 protected:
  // `store` and `pool` must outlive the shard.
  ShardBase(ShardOptions options, Store& store, ThreadPool& pool);

  bool fits_model(const std::vector<Array<Id>>& ids) const;
  bool fits_model(const Push& push) const;
  Params read(const Pull& pull);
  // Commits `sum_`, and counts its samples. `step` is the one that `applying` is told.
  void apply(const CommitDecision& decision, StepCount when, uint64_t step);
  // Whether the memory limit leaves no room for a step after the one in `sum_`. Once true, it stays
  // true.
  bool fills_memory();

  ShardOptions options_;
  Store& store_;
  StepSum sum_;
  uint64_t step_;
  uint64_t samples_;
  uint64_t dropped_ = 0;

 private:
  bool are_own_ids(std::span<const Id> ids) const;
  template <typename IdsOf>
  bool are_own_ids(size_t tables, const IdsOf& ids_of) const;

  ThreadPool& pool_;
  bool full_ = false;
  Totals recent_;  // Decaying sums, for the progress line.
};

}  // namespace oarlock
