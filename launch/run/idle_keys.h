#pragma once

#include "launch/config/job.h"
#include "worker/backend/binding.h"

namespace oarlock {

// Throws InputError if the user has set a key that has no effect on this program and this data,
// which the job file alone does not show.
void refuse_idle_keys(const Job& job, const Program& program, const Schema& schema,
                      const Binding& binding);

}  // namespace oarlock
