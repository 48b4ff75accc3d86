#pragma once

#include "launch/config/job.h"

namespace oarlock {

// Closes the run to those who cannot read all of the job's data, or the model that it starts from.
// Call it before anything that is made from those is written there.
void keep_private(const Path& run, const Job& job);

}  // namespace oarlock
