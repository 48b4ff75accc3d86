#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "common/core/ids.h"

namespace oarlock {

// Adds each of `ids`' counts to its place in `sums`, which has one for each of `all`. `all` must
// have every one of `ids`, in the same order. Sums stop at the largest value, in any order alike.
inline void add_counts(std::span<const Id> ids, const uint32_t* counts, std::span<const Id> all,
                       uint32_t* sums) {
  for (size_t i = 0, place = 0; i < ids.size(); ++i) {
    while (all[place] != ids[i]) ++place;
    sums[place] += std::min(counts[i], UINT32_MAX - sums[place]);
  }
}

}  // namespace oarlock
