#pragma once

#include <string>

#include "common/core/error.h"

namespace oarlock {

// Completes "pserver 0: ...".
inline std::string describe_full(size_t bytes) {
  return fmt::format(
      "its parameters take {:.1f} MB, and another step could pass its memory limit; raise "
      "cluster.server_memory, add servers, or bound the tables with tables.max_rows, "
      "tables.evict_after_steps or tables.min_count",
      static_cast<double>(bytes) / 1e6);
}

}  // namespace oarlock
