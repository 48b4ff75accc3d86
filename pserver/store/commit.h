#pragma once

// The two phases of a step on one store. Shards of both modes and a local Session all use these.

#include "pserver/store/step_sum.h"

namespace oarlock {

// Adds up the pushes in `sum`, of which none may be missing, and says what a commit decision needs
// to know of them. It changes no parameter. `step` is the model's step, which dates the rows.
Prepared prepare_step(Store& store, StepSum& sum, uint64_t step, bool with_norms);

// Applies the prepared sum, unless `decision` refuses it. The gradient is divided by `divisor` or,
// if that is 0, by the count of its own terms.
void commit_step(Store& store, const StepSum& sum, const CommitDecision& decision, StepCount when,
                 double divisor);

}  // namespace oarlock
