#pragma once

#include <vector>

#include "common/core/file.h"

namespace oarlock {

struct SpillOptions {
  Path folder;        // Empty: rows stay in memory.
  size_t memory = 0;  // The limit on Store::bytes.
  // Sets of the model's tables that are looked up by the same ids, and so are spilled together.
  std::vector<std::vector<size_t>> groups;
};

}  // namespace oarlock
