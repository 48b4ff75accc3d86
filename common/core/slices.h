#pragma once

// The fixed tree in which a step's slices are added: 0+1, 2+3, ..., then those sums in pairs, and
// so on. A sum without a partner moves up as it is. Whoever adds up the slices under one node of
// the tree gets the same bits, so the work can be shared in any way.

#include <cstddef>
#include <span>
#include <vector>

#include "common/core/range.h"

namespace oarlock {

// The slices under one node of the tree.
using SliceRange = Range;

// The largest power of two, at most 64, that leaves 128 samples a slice.
size_t default_slices(size_t batch);

bool is_slice_range(const Range& range, size_t slices);

// Whether two slice ranges are the left and right children of one node.
bool are_siblings(const Range& left, const Range& right, size_t slices);

// operand[left] = operand[left] + operand[right]. `depth` counts the unfinished sums to the left,
// so one scratch buffer for each depth is enough to hold every result.
struct TreeAdd {
  size_t left;
  size_t right;
  size_t depth;
};

// The additions, in order, that join consecutive `slice_ranges` as far as the tree allows.
std::vector<TreeAdd> tree_adds(std::span<const Range> slice_ranges, size_t slices);

}  // namespace oarlock
