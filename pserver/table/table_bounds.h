#pragma once

#include <algorithm>
#include <cstdint>

namespace oarlock {

// What keeps one table from growing. docs/tables.md gives the rules.
struct TableBounds {
  // Counts are kept as floats, which are exact up to here.
  static constexpr uint32_t kLargestCount = 1U << 24;
  static constexpr uint64_t kWaitingPerRow = 4;

  bool admits_all() const { return min_count <= 1; }
  bool evicts() const { return evict_after_steps > 0 || max_rows > 0; }
  // The most ids that may be waiting for a row; 0 means no bound. Each partition gets an even
  // share, so the bound is never small.
  uint64_t most_waiting() const {
    return max_rows > 0 ? std::max<uint64_t>(kWaitingPerRow * max_rows, 1U << 16) : 0;
  }

  uint32_t min_count = 1;
  uint64_t evict_after_steps = 0;  // 0 means no bound, here and for `max_rows`.
  uint64_t max_rows = 0;
};

}  // namespace oarlock
