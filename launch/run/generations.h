#pragma once

// RUN/generations has an empty file for each generation, made by exclusive creation. The lock keeps
// a second coordinator out; this stops the first if one gets in anyway, as when the lock's file has
// been deleted or the file system does not share locks.

#include <cstdint>

#include "common/core/file.h"

namespace oarlock {

// One after the highest so far.
uint64_t next_generation(const Path& run);
// Throws Error if another coordinator has it.
void claim_generation(const Path& run, uint64_t generation);
bool is_claimed(const Path& run, uint64_t generation);

Path generations_path(const Path& run);

}  // namespace oarlock
