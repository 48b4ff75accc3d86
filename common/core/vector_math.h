#pragma once

// The arithmetic on gradients that workers and servers share. Single-threaded.

#include <cstddef>
#include <cstdint>
#include <span>

#include "common/core/ids.h"

namespace oarlock {

// `sum` may be either operand.
void add_floats(const float* a, const float* b, float* sum, size_t count);

// Rounds to the nearest bfloat16, which is the upper half of a float. `y` may be `x`.
void round_to_bf16(const float* x, float* y, size_t count);
// Whether bf16 holds every value exactly, that is, whether their lower 16 bits are all 0.
bool all_bf16(std::span<const float> values);
void to_upper_halves(std::span<const float> values, uint16_t* halves);
void from_upper_halves(std::span<const uint16_t> halves, float* values);

bool all_finite(std::span<const float> values);

// `sum_of_squares` adds in double precision, so finite values never overflow it. The order is that
// of a GPU's warp, whatever the processor: value i goes to lane i % kNormLanes, and the lanes fold
// in halves.
inline constexpr size_t kNormLanes = 32;
double sum_of_squares(std::span<const float> values);

// Distinct ids in ascending order of their keys, with `dim` values for each.
struct SparseView {
  std::span<const Id> ids;
  const float* values = nullptr;
};

// Writes a + b, with its ids in ascending order of their keys, and returns its number of rows. A
// row that only one side has is copied. The outputs need room for the rows of both, and must not
// overlap them.
size_t add_sparse(const SparseView& a, const SparseView& b, size_t dim, Id* ids, float* values);

}  // namespace oarlock
