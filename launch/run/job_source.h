#pragma once

// A job's settings come from its file and its overrides and, on a resume, from the run.

#include <string>
#include <vector>

#include "launch/config/job.h"

namespace oarlock {

// `file` may be empty, and so may `resumed`, the run that is being resumed. The overrides of that
// run's earlier starts still hold, unless they are given again or their key has been edited in the
// file since.
JobSource job_source(const Path& file, const std::vector<std::string>& overrides,
                     const Path& resumed);

// The job file that the run last began with, and its keys as they were then. Empty if there is
// none.
JobSource recorded_source(const Path& run);

// Reads the job file and applies the overrides, with read_job_file. If `resumed` is not empty, that
// run also supplies the keys that decide what it computes and that the job leaves to their
// defaults, and the order of its training files. So a release with other defaults continues the run
// as it began.
SettingMap read_settings(const JobSource& source, const Path& resumed);

}  // namespace oarlock
