#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "worker/data/options.h"

namespace oarlock {

// What is wrong with one field of a row. Whoever catches it knows the file and the line.
struct BadField {
  size_t column;
  std::string what;
};

// The number that all of `text` spells, which may be NaN or infinite.
std::optional<double> parse_number(std::string_view text);

// Why `text`, which `parse_number` refused, is no number.
std::string not_a_number(std::string_view text);

// Halfway from the largest float to 2^128: all below it rounds to a finite one.
inline constexpr double kFloat32Overflow = 0x1.ffffffp127;

// Throws BadField if `value` is not finite or is too large.
float to_float32(double value, size_t column);

// A feature's value after `scale` and log1p: the steps that need no fitting. Throws BadField if the
// scaled value is not finite or is too large for float32.
float prepare_value(double value, double scale, Transform transform, size_t column);
inline float prepare_value(double value, const DataOptions& options, size_t column) {
  return prepare_value(value, options.scale, options.transform, column);
}

}  // namespace oarlock
