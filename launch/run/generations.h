#pragma once

// RUN/generations has an empty file for each generation, made by exclusive creation. The run's lock
// keeps a second coordinator out. These files stop the first coordinator if a second gets in
// anyway, as when the lock's file has been deleted or the file system does not share locks.

#include <cstdint>

#include "common/core/file.h"

namespace oarlock {

// One more than the highest generation claimed so far, or 0 if there is none.
uint64_t next_generation(const Path& run);
// Throws Error if another coordinator has claimed that generation.
void claim_generation(const Path& run, uint64_t generation);
bool is_claimed(const Path& run, uint64_t generation);

Path generations_path(const Path& run);

}  // namespace oarlock
