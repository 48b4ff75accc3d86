#pragma once

// What a model's parameters are, and the values that they start with.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/core/ids.h"
#include "common/core/random.h"

namespace oarlock {

using Shape = std::vector<size_t>;

// The product of the sizes; SIZE_MAX if that overflows.
size_t element_count(const Shape& shape);
std::string to_string(const Shape& shape);

// Uniform in [center - spread, center + spread).
struct Initializer {
  float center = 0;
  float spread = 0;

  bool operator==(const Initializer&) const = default;
};

struct DenseSpec {
  std::string name;
  Shape shape;
  Initializer initializer;
};

struct TableSpec {
  std::string name;
  size_t dim = 0;
  Initializer initializer;
};

struct ParameterSpecs {
  uint64_t seed = 0;
  std::vector<DenseSpec> dense;
  std::vector<TableSpec> tables;
};

// Depends on the seed, the parameter's name and the element's index or the row's id, and on
// nothing else: not on the shard, and not on when a row was first seen.
class InitialValues {
 public:
  InitialValues(uint64_t seed, std::string_view name, const Initializer& initializer);

  // Elements first, first + 1, ... of a dense parameter. `first` must be a multiple of 4.
  void dense(size_t first, std::span<float> values) const { fill(0, first / 4, values); }
  void row(Id id, std::span<float> values) const { fill(id, 0, values); }

 private:
  void fill(uint64_t major, uint64_t minor, std::span<float> values) const;

  RandomStream stream_;
  Initializer initializer_;
};

}  // namespace oarlock
