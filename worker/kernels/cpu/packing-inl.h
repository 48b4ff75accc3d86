// Copies blocks of a product's operands into the order in which its innermost loop reads them.
// Included once for each Highway target; hence the toggling guard.
#if defined(OARLOCK_PACKING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_PACKING_INL_H
#undef OARLOCK_PACKING_INL_H
#else
#define OARLOCK_PACKING_INL_H
#endif

#include <algorithm>
#include <array>
#include <cstring>

#include "common/core/buffer.h"
#include "common/core/simd-inl.h"
#include "worker/kernels/cpu/product.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::HWY_NAMESPACE {

using Whole = hn::ScalableTag<float>;
inline constexpr size_t kLanes = hn::MaxLanes(Whole());
inline constexpr size_t kPanelVectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;  // As registers allow.
inline constexpr size_t kPanel = kPanelVectors * kLanes;

// What each 32 bits of a packed operand hold.
enum class Word {
  kFloat,
  kRounded,  // A float that has been rounded to bf16.
  kPair,     // Two bf16, of consecutive k.
};

// Part of an operand, as it is stored. k runs along its rows or down its columns.
struct Patch {
  size_t depth() const { return k_along ? columns : rows; }
  size_t breadth() const { return k_along ? rows : columns; }
  // The part of the patch that spans [first, first + count) of its breadth.
  Patch part(size_t first, size_t count) const {
    return k_along ? Patch{data + first * stride, stride, count, columns, true}
                   : Patch{data + first, stride, rows, count, false};
  }

  const float* data = nullptr;
  size_t stride = 0;
  size_t rows = 0;
  size_t columns = 0;
  bool k_along = false;
};

// An operand from `k` on, for `depth`. Its breadth is given by `part`.
inline Patch patch_of(const MatrixView& view, bool k_along, size_t k, size_t depth) {
  return {view.data + (k_along ? k : k * view.stride), view.stride, depth, depth, k_along};
}

// Fetches a patch into the second-level cache, a line at a time, while the products go on.
class Lookahead {
 public:
  Lookahead() = default;
  explicit Lookahead(const Patch& patch)
      : row_(patch.data), stride_(patch.stride), rows_(patch.rows), columns_(patch.columns) {}

  // How many more steps it has, at most.
  size_t lines() const { return rows_ * (divide_up(columns_, kAlignedFloats) + 1); }
  bool done() const { return rows_ == 0; }
  HWY_INLINE void step() {
    __builtin_prefetch(row_ + std::min(column_, columns_ - 1), 0, 2);
    if (column_ < columns_ - 1) {
      column_ += kAlignedFloats;
      return;
    }
    column_ = 0;
    row_ += stride_;
    --rows_;
  }

 private:
  const float* row_ = nullptr;
  size_t stride_ = 0;
  size_t rows_ = 0;
  size_t columns_ = 0;
  size_t column_ = 0;
};

// Stores a block's sums in the first `count` values of `c`, or adds them. A sum that has
// underflowed to -0 keeps its sign only if later terms of zero are skipped, so the sign is dropped
// here.
HWY_INLINE void store_block_sum(hn::Vec<Whole> sum, bool accumulate, size_t count, float* c) {
  const Whole d;
  sum = hn::Add(sum, hn::Zero(d));
  if (HWY_LIKELY(count == kLanes))
    return hn::StoreU(accumulate ? hn::Add(hn::LoadU(d, c), sum) : sum, d, c);
  HWY_ALIGN std::array<float, kLanes> lanes;
  hn::Store(sum, d, lanes.data());
  for (size_t i = 0; i < count; ++i) c[i] = accumulate ? c[i] + lanes[i] : lanes[i];
}

#if HWY_TARGET == HWY_AVX3
// Highway has no target for these instructions, so they are spelled out.
HWY_INLINE hn::Vec<Whole> add_pair_products(hn::Vec<Whole> a, hn::Vec<Whole> b,
                                            hn::Vec<Whole> sum) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  return sum;
}

HWY_INLINE __m512i to_halves(__m512 low, __m512 high) {
  __m512i halves;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(halves) : "v"(low), "v"(high));
  return halves;
}

// Loads up to 16 values, with zeros in the lanes from `count` on.
HWY_INLINE __m512 load_some(const float* values, ptrdiff_t count) {
  if (count >= 16) return _mm512_loadu_ps(values);
  return _mm512_maskz_loadu_ps(count <= 0 ? 0 : (1U << count) - 1, values);
}

HWY_INLINE Patch pair_up(const Patch& from, float* to) {
  const auto columns = static_cast<ptrdiff_t>(from.columns);
  if (from.k_along) {
    const size_t stride = round_up(from.columns, 32) / 2;
    for (size_t r = 0; r < from.rows; ++r) {
      const float* row = from.data + r * from.stride;
      for (ptrdiff_t i = 0; i < columns; i += 32) {
        _mm512_store_si512(
            to + r * stride + i / 2,
            to_halves(load_some(row + i, columns - i), load_some(row + i + 16, columns - i - 16)));
      }
    }
    return {to, stride, from.rows, divide_up(from.columns, 2), true};
  }
  const __m512i order = _mm512_set_epi16(31, 15, 30, 14, 29, 13, 28, 12, 27, 11, 26, 10, 25, 9, 24,
                                         8, 23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
  const size_t stride = round_up(from.columns, 16);
  for (size_t r = 0; r < from.rows; r += 2) {
    const float* row = from.data + r * from.stride;
    for (ptrdiff_t i = 0; i < columns; i += 16) {
      const __m512 next =
          r + 1 < from.rows ? load_some(row + from.stride + i, columns - i) : _mm512_setzero_ps();
      const __m512i halves = to_halves(load_some(row + i, columns - i), next);
      _mm512_store_si512(to + r / 2 * stride + i, _mm512_permutexvar_epi16(order, halves));
    }
  }
  return {to, stride, divide_up(from.rows, 2), from.columns, false};
}
#endif

// `from` converted to words of kind `kWord`, which are written to `to`. A patch of Word::kFloat is
// returned as it is.
template <Word kWord>
HWY_INLINE Patch to_words(const Patch& from, float* to) {
#if HWY_TARGET == HWY_AVX3
  if (kWord == Word::kPair) return pair_up(from, to);
#endif
  if (kWord == Word::kFloat) return from;
  for (size_t r = 0; r < from.rows; ++r) {
    for_each_vector(from.columns, [&](auto d, size_t i) HWY_ATTR {
      hn::StoreU(rounded_to_bf16(d, hn::LoadU(d, from.data + r * from.stride + i)), d,
                 to + r * from.columns + i);
    });
  }
  return {to, from.columns, from.rows, from.columns, from.k_along};
}

// Transposes 4 rows of 8 words into 8 rows of 4.
HWY_INLINE void turn(const float* from, size_t from_stride, float* to, size_t to_stride) {
  using Eight = uint32_t __attribute__((vector_size(32)));
  Eight r0, r1, r2, r3;  // NOLINT(readability-isolate-declaration)
  std::memcpy(&r0, from, sizeof(Eight));
  std::memcpy(&r1, from + from_stride, sizeof(Eight));
  std::memcpy(&r2, from + 2 * from_stride, sizeof(Eight));
  std::memcpy(&r3, from + 3 * from_stride, sizeof(Eight));
  const Eight a = __builtin_shufflevector(r0, r1, 0, 8, 1, 9, 4, 12, 5, 13);
  const Eight b = __builtin_shufflevector(r0, r1, 2, 10, 3, 11, 6, 14, 7, 15);
  const Eight c = __builtin_shufflevector(r2, r3, 0, 8, 1, 9, 4, 12, 5, 13);
  const Eight d = __builtin_shufflevector(r2, r3, 2, 10, 3, 11, 6, 14, 7, 15);
  const auto store = [&](const Eight& two, size_t row) HWY_ATTR {
    const auto low = __builtin_shufflevector(two, two, 0, 1, 2, 3);
    const auto high = __builtin_shufflevector(two, two, 4, 5, 6, 7);
    std::memcpy(to + row * to_stride, &low, sizeof(low));
    std::memcpy(to + (row + 4) * to_stride, &high, sizeof(high));
  };
  store(__builtin_shufflevector(a, c, 0, 1, 8, 9, 4, 5, 12, 13), 0);
  store(__builtin_shufflevector(a, c, 2, 3, 10, 11, 6, 7, 14, 15), 1);
  store(__builtin_shufflevector(b, d, 0, 1, 8, 9, 4, 5, 12, 13), 2);
  store(__builtin_shufflevector(b, d, 2, 3, 10, 11, 6, 7, 14, 15), 3);
}

// Copies a patch to rows that lie `stride` apart: as it is stored, or transposed.
HWY_INLINE void copy_patch(const Patch& from, bool transposes, float* to, size_t stride) {
  if (!transposes) {
    for (size_t r = 0; r < from.rows; ++r) {
      for_each_vector(from.columns, [&](auto d, size_t i) HWY_ATTR {
        hn::StoreU(hn::LoadU(d, from.data + r * from.stride + i), d, to + r * stride + i);
      });
    }
    return;
  }
  // One cache line of the copy's width at a time, so that each is filled while it is in the cache.
  for (size_t first = 0; first < from.rows; first += kAlignedFloats) {
    const size_t end = std::min(from.rows, first + kAlignedFloats);
    const size_t turned = first + (end - first) / 4 * 4;
    size_t column = 0;
    for (; column + 8 <= from.columns; column += 8) {
      for (size_t r = first; r < turned; r += 4) {
        turn(from.data + r * from.stride + column, from.stride, to + column * stride + r, stride);
      }
    }
    for (size_t r = first; r < end; ++r) {
      for (size_t i = r < turned ? column : 0; i < from.columns; ++i) {
        std::memcpy(to + i * stride + r, from.data + r * from.stride + i, sizeof(float));
      }
    }
  }
}

// Packs a patch of breadth at most kPanel as [depth, kPanel], with zeros up to the end of its last
// vector.
HWY_INLINE void pack_panel(const Patch& from, float* panel) {
  const Whole d;
  const size_t breadth = from.breadth();
  for (size_t k = 0; breadth % kLanes != 0 && k < from.depth(); ++k) {
    hn::Store(hn::Zero(d), d, panel + k * kPanel + breadth / kLanes * kLanes);
  }
  copy_patch(from, from.k_along, panel, kPanel);
}

// Writes a patch whose k runs down its columns as strips, each [depth, kStripRows].
HWY_INLINE void pack_strips(const Patch& from, float* strips) {
  const size_t whole = from.columns / kStripRows;
  const size_t rest = from.columns % kStripRows;
  for (size_t k = 0; k < from.rows; ++k) {
    const float* row = from.data + k * from.stride;
    float* to = strips + k * kStripRows;
    for (size_t s = 0; s < whole; ++s, row += kStripRows, to += from.rows * kStripRows) {
      std::memcpy(to, row, kStripRows * sizeof(float));
    }
    for (size_t i = 0; i < rest; ++i) std::memcpy(to + i, row + i, sizeof(float));
  }
}

}  // namespace oarlock::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
