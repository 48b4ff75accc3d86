#pragma once

#include <algorithm>
#include <cstddef>

namespace oarlock {

// [first, end)
struct Range {
  size_t first = 0;
  size_t end = 0;

  size_t size() const { return end - first; }
  bool contains(size_t i) const { return first <= i && i < end; }
  bool operator==(const Range&) const = default;
};

// Part `index` of `parts` nearly equal parts of [0, total). The larger parts come first.
inline Range even_part(size_t total, size_t parts, size_t index) {
  const auto start = [&](size_t i) { return total / parts * i + std::min(i, total % parts); };
  return {start(index), start(index + 1)};
}

}  // namespace oarlock
