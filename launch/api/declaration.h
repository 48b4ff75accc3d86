#pragma once

#include "launch/runtime/coordinator_link.h"
#include "launch/runtime/preparation.h"

namespace oarlock {

// Joins a script to its job under `oarlock launch`. Worker 0 declares the job, and every worker
// waits until the launcher has taken it on. Returns the job's setup. Throws InputError if this
// worker's model is not the one that was declared.
Setup join_declared_job(CoordinatorLink& link, const Job& job, const ScriptModel& model,
                        const Poll& poll);

}  // namespace oarlock
