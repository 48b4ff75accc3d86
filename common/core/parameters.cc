#include "common/core/parameters.h"

#include <fmt/format.h>

#include <algorithm>

namespace oarlock {

size_t element_count(const Shape& shape) {
  size_t count = 1;
  for (const size_t size : shape) {
    if (__builtin_mul_overflow(count, size, &count)) return SIZE_MAX;
  }
  return count;
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

InitialValues::InitialValues(uint64_t seed, std::string_view name, const Initializer& initializer)
    : stream_(seed, fmt::format("initial/{}", name)), initializer_(initializer) {}

void InitialValues::fill(uint64_t major, uint64_t minor, std::span<float> values) const {
  if (initializer_.spread == 0) {
    std::fill(values.begin(), values.end(), initializer_.center);
    return;
  }
  for (size_t i = 0; i < values.size(); i += 4) {
    const std::array<uint32_t, 4> words = stream_.draw(major, minor++);
    for (size_t j = 0; j < 4 && i + j < values.size(); ++j) {
      const float unit = static_cast<float>(words[j] >> 8) * 0x1p-23F - 1;  // Exact, in [-1, 1).
      values[i + j] = initializer_.center + initializer_.spread * unit;
    }
  }
}

}  // namespace oarlock
