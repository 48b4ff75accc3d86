#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace oarlock {

// One field of a table, as text. It owns nothing.
struct Cell {
  enum class Kind : uint8_t {
    kText,
    kNumber,   // The source had a number, so how it was once written is not known.
    kSeconds,  // A duration.
    kRounded,  // A float so large that its neighbours are more than 1 away.
    kNull,
    kList
  };

  std::string_view text;
  Kind kind = Kind::kText;
  size_t size = 0;  // The number of `items`, for kList.
  const Cell* items = nullptr;
  const float* weights = nullptr;  // Optional, one for each item.
};

using Digits = std::array<char, 32>;

// A number as a cell whose text is in `digits`. A whole number becomes its digits, NaN becomes
// null, and any other float the shortest text that gives it back. Defined for int64_t, uint64_t,
// float and double.
template <typename Number>
Cell number_cell(Number number, Digits& digits);

// A duration of `count` units, of which 10^`decimals` make a second.
Cell seconds_cell(int64_t count, int decimals, Digits& digits);

}  // namespace oarlock
