#include "common/core/vector_math.h"

#include <algorithm>
#include <array>
#include <bit>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/core/vector_math.cc"
#include <hwy/foreach_target.h>
#include "common/core/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace oarlock::HWY_NAMESPACE {

void add_floats(const float* a, const float* b, float* sum, size_t count) {
  for_each_vector(count, [&](auto d, size_t i) HWY_ATTR {
    hn::StoreU(hn::Add(hn::LoadU(d, a + i), hn::LoadU(d, b + i)), d, sum + i);
  });
}

void round_to_bf16(const float* x, float* y, size_t count) {
  for_each_vector(count, [&](auto d, size_t i) HWY_ATTR {
    hn::StoreU(rounded_to_bf16(d, hn::LoadU(d, x + i)), d, y + i);
  });
}

bool all_finite(const float* values, size_t count) {
  // Zero times a finite value is zero; times any other, NaN.
  return sum_vectors(count, [&](auto d, size_t i) HWY_ATTR {
           return hn::Mul(hn::LoadU(d, values + i), hn::Zero(d));
         }) == 0;
}

double sum_of_squares(const float* values, size_t count) {
  const hn::ScalableTag<double> wide;
  const hn::Rebind<float, decltype(wide)> narrow;
  HWY_ALIGN std::array<double, kNormLanes> sums{};
  size_t i = 0;
  for (; i + kNormLanes <= count; i += kNormLanes) {
    for (size_t k = 0; k < kNormLanes; k += hn::Lanes(wide)) {
      const auto x = hn::PromoteTo(wide, hn::LoadU(narrow, values + i + k));
      hn::Store(hn::MulAdd(x, x, hn::Load(wide, &sums[k])), wide, &sums[k]);
    }
  }
  for (; i < count; ++i) sums[i % kNormLanes] += static_cast<double>(values[i]) * values[i];
  for (size_t gap = kNormLanes / 2; gap > 0; gap /= 2) {
    for (size_t k = 0; k < gap; ++k) sums[k] += sums[k + gap];
  }
  return sums[0];
}

size_t add_sparse(const SparseView& a, const SparseView& b, size_t dim, Id* ids, float* values) {
  size_t i = 0;
  size_t j = 0;
  size_t rows = 0;
  for (; i < a.ids.size() && j < b.ids.size(); ++rows) {
    const uint64_t key_a = key_of(a.ids[i]);
    const uint64_t key_b = key_of(b.ids[j]);
    const float* first = key_a <= key_b ? a.values + i * dim : b.values + j * dim;
    const float* second = b.values + j * dim;
    // Which side has the next id is a coin toss, so choose by mask rather than by branch.
    const size_t both = key_a == key_b ? SIZE_MAX : 0;
    for_each_vector(dim, [&](auto d, size_t k) HWY_ATTR {
      const auto x = hn::LoadU(d, first + k);
      const auto sum = hn::Add(x, hn::LoadU(d, second + k));
      hn::StoreU(hn::IfThenElse(hn::FirstN(d, both & hn::Lanes(d)), sum, x), d,
                 values + rows * dim + k);
    });
    ids[rows] = key_a <= key_b ? a.ids[i] : b.ids[j];
    i += key_a <= key_b ? 1 : 0;
    j += key_b <= key_a ? 1 : 0;
  }
  const SparseView& rest = i < a.ids.size() ? a : b;
  const size_t done = i < a.ids.size() ? i : j;
  const size_t left = rest.ids.size() - done;
  std::copy_n(rest.ids.data() + done, left, ids + rows);
  std::copy_n(rest.values + done * dim, left * dim, values + rows * dim);
  return rows + left;
}

}  // namespace oarlock::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock {

HWY_EXPORT(add_floats);
HWY_EXPORT(round_to_bf16);
HWY_EXPORT(all_finite);
HWY_EXPORT(sum_of_squares);
HWY_EXPORT(add_sparse);

void add_floats(const float* a, const float* b, float* sum, size_t count) {
  HWY_DYNAMIC_DISPATCH(add_floats)(a, b, sum, count);
}

void round_to_bf16(const float* x, float* y, size_t count) {
  HWY_DYNAMIC_DISPATCH(round_to_bf16)(x, y, count);
}

bool all_bf16(std::span<const float> values) {
  return std::ranges::all_of(values,
                             [](float x) { return (std::bit_cast<uint32_t>(x) & 0xffff) == 0; });
}

void to_upper_halves(std::span<const float> values, uint16_t* halves) {
  std::ranges::transform(values, halves, [](float x) { return std::bit_cast<uint32_t>(x) >> 16; });
}

void from_upper_halves(std::span<const uint16_t> halves, float* values) {
  std::ranges::transform(halves, values, [](uint32_t x) { return std::bit_cast<float>(x << 16); });
}

bool all_finite(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(all_finite)(values.data(), values.size());
}

double sum_of_squares(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(sum_of_squares)(values.data(), values.size());
}

size_t add_sparse(const SparseView& a, const SparseView& b, size_t dim, Id* ids, float* values) {
  return HWY_DYNAMIC_DISPATCH(add_sparse)(a, b, dim, ids, values);
}

}  // namespace oarlock
#endif
