#pragma once

// What several commands print.

#include <string_view>

#include "common/core/file.h"
#include "launch/runtime/outcome.h"

namespace oarlock {

// Writes to standard output. Throws Error if that cannot be written.
void print(std::string_view text);

void print_outcome(const Outcome& outcome, bool json);

}  // namespace oarlock
