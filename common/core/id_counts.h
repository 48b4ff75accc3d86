#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "common/core/ids.h"

namespace oarlock {

// Adds counts[i] to the element of `sums` that belongs to ids[i]. `sums` is parallel to `all`,
// which must contain every one of `ids`, in the same order. Sums saturate, so the order of the
// calls does not matter.
inline void add_counts(std::span<const Id> ids, const uint32_t* counts, std::span<const Id> all,
                       uint32_t* sums) {
  for (size_t i = 0, place = 0; i < ids.size(); ++i) {
    while (all[place] != ids[i]) ++place;
    sums[place] += std::min(counts[i], UINT32_MAX - sums[place]);
  }
}

}  // namespace oarlock
