#pragma once

#include <vector>

#include "common/core/file.h"

namespace oarlock {

// Every file and folder that a job may make directly in its run folder.
std::vector<Path> run_entries(const Path& run);

}  // namespace oarlock
