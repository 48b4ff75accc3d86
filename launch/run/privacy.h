#pragma once

#include "launch/config/job.h"

namespace oarlock {

// Restricts the run's permissions to the users who can read all of the job's data, and the model
// that it starts from. Call it before anything derived from either is written to the run. In an
// object store the bucket alone says who may read.
void keep_private(const Path& run, const Job& job);
// Takes from the run every permission that is not in `most`.
void limit_run(const Path& run, Permissions most);

}  // namespace oarlock
