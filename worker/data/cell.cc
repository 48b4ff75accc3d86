#include "worker/data/cell.h"

#include <fmt/core.h>

#include <charconv>
#include <cmath>
#include <limits>
#include <type_traits>

namespace oarlock {

template <typename Number>
Cell number_cell(Number number, Digits& digits) {
  Cell::Kind kind = Cell::Kind::kNumber;
  if constexpr (std::is_floating_point_v<Number>) {
    constexpr auto kExact = static_cast<Number>(uint64_t{1} << std::numeric_limits<Number>::digits);
    if (std::isnan(number)) return {.kind = Cell::Kind::kNull};
    if (std::abs(number) >= kExact) {
      kind = Cell::Kind::kRounded;
    } else if (number == std::trunc(number)) {
      return number_cell(static_cast<int64_t>(number), digits);
    }
  }
  return {{digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr}, kind};
}

template Cell number_cell(int64_t, Digits&);
template Cell number_cell(uint64_t, Digits&);
template Cell number_cell(float, Digits&);
template Cell number_cell(double, Digits&);

Cell seconds_cell(int64_t count, int decimals, Digits& digits) {
  uint64_t unit = 1;
  for (int i = 0; i < decimals; ++i) unit *= 10;
  const uint64_t size = count < 0 ? -static_cast<uint64_t>(count) : count;
  char* end = fmt::format_to(digits.data(), "{}{}", count < 0 ? "-" : "", size / unit);
  if (size % unit != 0) {
    end = fmt::format_to(end, ".{:0{}}", size % unit, decimals);
    while (end[-1] == '0') --end;
  }
  return {{digits.data(), end}, Cell::Kind::kSeconds};
}

}  // namespace oarlock
