#pragma once

#include <optional>
#include <vector>

#include "worker/node/client.h"

namespace oarlock {

// Runs a Client with a delay of one step: the gradient of step s is computed on the parameters of
// step s - 1. So the pull of step s names the ids of step s + 1, and that gradient is computed
// while step s is pushed, decided and applied. The messages are those of any other job.
//
// A worker that lacks the gradient of its client's step, as after a start or a new plan, first
// pulls that step's own ids with Purpose::kEarlier.
//
// It owns no thread or model. A Trainer owns it. `is_due`, `parameters` and `give_gradient` do not
// touch the client, which another thread may be driving meanwhile.
class DelayedSteps {
 public:
  struct Wanted {
    uint64_t step = 0;
    Purpose purpose = Purpose::kTraining;
  };

  // Says whose ids, of the client's slices, are to meet its Need::kIds.
  Wanted wanted(const Client& client);

  // Meets the client's Need::kGradient, once no gradient is due. The gradient of the wanted step is
  // then due, unless the pull went without its ids.
  void advance(Client& client, bool had_ids, Outbox& outbox);

  bool is_due() const { return work_ && pushes_.empty(); }
  // While a gradient is due: its step, its slices and what to compute it on.
  uint64_t step() const { return work_->step; }
  const Range& slices() const { return work_->slices; }
  const ParameterView& parameters() const { return parameters_.view; }
  void give_gradient(std::vector<Push> pushes);

 private:
  struct Work {
    uint64_t generation = 0;
    uint64_t step = 0;
    Range slices;

    bool operator==(const Work&) const = default;
  };

  static Work work_of(const Client& client) {
    return {client.generation(), client.step(), client.slices()};
  }

  std::optional<Work> work_;
  KeptParameters parameters_;
  std::vector<Push> pushes_;  // The gradient of `work_`, once it is computed.
};

}  // namespace oarlock
