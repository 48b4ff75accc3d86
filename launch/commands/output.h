#pragma once

// What several commands print.

#include <string_view>

#include "common/core/file.h"
#include "launch/training/outcome.h"

namespace oarlock {

// To standard output. Throws Error if that cannot be written.
void print(std::string_view text);

void print_outcome(const Outcome& outcome, bool json);

// Throws InputError if `out` is `model`, or a file that a run or a checkpoint consists of.
void refuse_to_replace_model(const Path& model, const Path& out);

}  // namespace oarlock
