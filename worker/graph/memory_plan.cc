#include "worker/graph/memory_plan.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "common/core/buffer.h"

namespace oarlock {

MemoryPlan plan_memory(std::span<const Lifetime> buffers) {
  std::vector<size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return buffers[a].first < buffers[b].first; });

  MemoryPlan plan{.offsets = std::vector<size_t>(buffers.size())};
  std::map<size_t, Lifetime> live;  // By offset.
  for (const size_t i : order) {
    Lifetime buffer = buffers[i];
    buffer.floats = round_up(std::max<size_t>(buffer.floats, 1), kAlignedFloats);
    std::erase_if(live, [&](const auto& entry) { return entry.second.last < buffer.first; });
    size_t offset = 0;  // The first gap that fits.
    for (const auto& [start, other] : live) {
      if (offset + buffer.floats <= start) break;
      offset = start + other.floats;
    }
    live[offset] = buffer;
    plan.offsets[i] = offset;
    plan.floats = std::max(plan.floats, offset + buffer.floats);
  }
  return plan;
}

}  // namespace oarlock
