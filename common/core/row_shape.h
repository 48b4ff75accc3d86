#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace oarlock {

// A table's row is [planes, dim], weights next to optimizer state, and then what the flags add.
struct RowShape {
  static constexpr size_t kDateFloats = 2;

  // A date is two floats of 24 bits each, so that all of a row is finite numbers.
  static constexpr std::array<float, kDateFloats> date_floats(uint64_t date) {
    return {static_cast<float>(date >> 24), static_cast<float>(date & 0xffffff)};
  }
  static constexpr uint64_t date_in(const float* floats) {
    return static_cast<uint64_t>(floats[0]) << 24 | static_cast<uint64_t>(floats[1]);
  }

  constexpr size_t floats(size_t dim) const {
    return planes * dim + (squares ? 1 : 0) + (dated ? kDateFloats : 0);
  }

  size_t planes = 1;
  bool squares = false;  // Row-wise Adagrad's one sum.
  bool dated = false;    // The row holds the step that last used it. Only dated rows are evicted.
};

// Rows are mostly short, and a call to memcpy would cost more than the copy.
inline void copy_row(const float* from, size_t dim, float* to) {
  size_t i = 0;
  for (; i + 8 <= dim; i += 8) std::memcpy(to + i, from + i, 8 * sizeof(float));
  if (dim - i >= 4) std::memcpy(to + i, from + i, 4 * sizeof(float)), i += 4;
  if (dim - i >= 2) std::memcpy(to + i, from + i, 2 * sizeof(float)), i += 2;
  if (i < dim) to[i] = from[i];
}

}  // namespace oarlock
