#include "common/core/slices.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace oarlock {

size_t default_slices(size_t batch) {
  return std::bit_floor(std::clamp<size_t>(batch / 128, 1, 64));
}

bool is_slice_range(const Range& range, size_t slices) {
  if (range.first >= range.end || range.end > slices) return false;
  const size_t span = std::bit_ceil(range.size());
  return range.first % span == 0 && (range.size() == span || range.end == slices);
}

bool are_siblings(const Range& left, const Range& right, size_t slices) {
  return left.end == right.first && right.size() <= left.size() &&
         std::has_single_bit(left.size()) && is_slice_range({left.first, right.end}, slices);
}

std::vector<TreeAdd> tree_adds(std::span<const Range> slice_ranges, size_t slices) {
  std::vector<TreeAdd> adds;
  std::vector<std::pair<size_t, Range>> open;  // Unfinished sums: the operand, and what it covers.
  for (size_t i = 0; i < slice_ranges.size(); ++i) {
    size_t operand = i;
    Range covered = slice_ranges[i];
    while (!open.empty() && are_siblings(open.back().second, covered, slices)) {
      adds.push_back({open.back().first, operand, open.size() - 1});
      operand = open.back().first;
      covered.first = open.back().second.first;
      open.pop_back();
    }
    open.emplace_back(operand, covered);
  }
  return adds;
}

}  // namespace oarlock
