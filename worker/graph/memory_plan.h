#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace oarlock {

// A buffer of `floats` that is in use from moment `first` to moment `last`, both included.
struct Lifetime {
  size_t floats;
  size_t first;
  size_t last;
};

struct MemoryPlan {
  std::vector<size_t> offsets;  // Each on a cache line boundary.
  size_t floats = 0;
};

// Places buffers in one arena, so that only those never in use together overlap.
MemoryPlan plan_memory(std::span<const Lifetime> buffers);

}  // namespace oarlock
