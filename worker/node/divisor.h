#pragma once

#include <functional>

#include "worker/node/trainer.h"

namespace oarlock {

// What every update's summed gradient is divided by: the total weight of the loss's terms in a full
// batch (with `async`, in one slice), on average over the data. The divisor is the same for every
// batch, so a row has the same effect whichever rows share its batch. The result does not depend on
// the pool's size. `poll` is called often, and may throw. Throws InputError if all weights are 0.
double gradient_divisor(const Program& program, const Dataset& data, const TrainerOptions& options,
                        bool async, ThreadPool& pool, const std::function<void()>& poll);

}  // namespace oarlock
