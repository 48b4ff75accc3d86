#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "worker/graph/slicing.h"
#include "worker/node/batch_loader.h"
#include "worker/node/client.h"
#include "worker/node/delayed_steps.h"
#include "worker/node/row_scores.h"
#include "worker/node/training_rows.h"

namespace oarlock {

// Supplies the ids and gradients that a Client needs, from a data set and a program. NativeWorker
// owns one and calls it on the worker's thread. It spreads the reading of slices over the pool
// or, if it feeds a device, has threads of its own read whole batches.
class Trainer {
 public:
  // What the trainer does with the same slices of the coming steps.
  enum class LookAhead {
    kNone,
    kFeedDevice,  // It has them ready for a back end that has a device.
    kPrefetch,    // It tells the servers their ids. The back end must have no device.
  };

  // The references must outlive the trainer. The back end must watch the nodes of `scored`.
  Trainer(const TrainerOptions& options, const Program& program, const TrainingRows& rows,
          Backend& backend, ThreadPool& pool, LookAhead look_ahead, ScoredNodes scored);

  // Meets the client's present need, if it has one. Deliver the outbox before the next call.
  // `deliver`, if set, must deliver the outbox, and may be called to send gradient buckets early.
  void serve(Client& client, Outbox& outbox, const std::function<void()>& deliver = {});

  // With a delay: whether a gradient can be computed before the client needs it. `serve` computes
  // it if `compute_due` has not, which leaves the client to any other thread meanwhile.
  bool has_due_gradient() const { return delayed_ && delayed_->is_due(); }
  void compute_due();

 private:
  void load(LoadedBatch& batch, ThreadPool& pool) const;
  void give_ids(Client& client, Outbox& outbox);
  void send_prefetches(const Client& client, Outbox& outbox);
  void give_gradient(Client& client, Outbox& outbox, const std::function<void()>& deliver);
  void advance_delayed(Client& client, Outbox& outbox);
  std::vector<Push> gradient(const LoadedBatch& batch, StepWork work,
                             const ParameterView& parameters, std::span<const Array<Id>> ids);

  TrainerOptions options_;
  const Program& program_;
  const TrainingRows& rows_;
  Slicing slicing_;
  ScoredNodes scored_;
  Backend& backend_;
  LookAhead look_ahead_;
  std::shared_ptr<const LoadedBatch> batch_;  // That whose ids the client has.
  std::shared_ptr<const LoadedBatch> next_;   // Kept alive while the back end reads it early.
  std::deque<std::shared_ptr<const LoadedBatch>> prefetched_;  // Consecutive steps.
  std::vector<Array<Id>> ids_;
  bool pulled_rows_ = false;
  std::optional<DelayedSteps> delayed_;
  std::shared_ptr<const LoadedBatch> due_;  // That of the gradient that is due.
  BatchLoader loader_;                      // Last, because its threads use the rest.
};

}  // namespace oarlock
