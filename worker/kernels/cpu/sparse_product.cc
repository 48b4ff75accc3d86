#include "worker/kernels/cpu/sparse_product.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "common/core/buffer.h"
#include "worker/kernels/cpu/cpu_kernels.h"
#include "worker/kernels/cpu/product.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/sparse_product.cc"
#include <hwy/foreach_target.h>
#include "worker/kernels/cpu/packing-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace oarlock::HWY_NAMESPACE {
namespace {

// Each multiply-add loads a vector of `b`, so a panel of `b` must stay in the first-level cache.
constexpr size_t kPanelDepth = 64;  // The bits in a mask.
constexpr size_t kMostVectors = kLanes >= 16 ? 6 : 8;
constexpr size_t kMostColumns = kMostVectors * kLanes;
constexpr size_t kSparseBandRows = 256;  // The rows of `a` whose terms are listed at once.
constexpr size_t kPanelsInBlock = kMostDepth / kPanelDepth;

// A band of rows of `a`, over one panel's depth.
struct Terms {
  alignas(kAlignment) std::array<float, kSparseBandRows * kPanelDepth> values;
  std::array<uint64_t, kSparseBandRows> masks;  // A row's bit k is set if its value k is not zero.
};

struct Scratch {
  alignas(kAlignment) std::array<float, kPanelDepth * kMostColumns> panel;
  // A block's sums so far, from one of its panels to the next.
  alignas(kAlignment) std::array<float, kSparseBandRows * kMostColumns> sums;
  std::array<Terms, kPanelsInBlock> terms;
};

HWY_INLINE void list_terms(const Patch& a, Terms& terms) {
  const Whole d;
  const uint64_t within = UINT64_MAX >> (kPanelDepth - a.depth());
  for (size_t first = 0; first < a.breadth(); first += kAlignedFloats) {
    const Patch some = a.part(first, std::min(kAlignedFloats, a.breadth() - first));
    copy_patch(some, !a.k_along, &terms.values[first * kPanelDepth], kPanelDepth);
    for (size_t r = first; r < first + some.breadth(); ++r) {
      uint64_t zeros = 0;
#pragma GCC unroll 8
      for (size_t k = 0; k < kPanelDepth; k += kLanes) {
        uint64_t bits = 0;
        hn::StoreMaskBits(d, hn::Eq(hn::Load(d, &terms.values[r * kPanelDepth + k]), hn::Zero(d)),
                          reinterpret_cast<uint8_t*>(&bits));
        zeros |= bits << k;
      }
      terms.masks[r] = ~zeros & within;
    }
  }
}

// Writes `b` as [depth, width], with zeros beyond its breadth. Returns whether it is all finite.
HWY_INLINE bool pack_finite(const Patch& b, size_t width, float* panel) {
  const Whole d;
  for (size_t k = 0; b.breadth() < width && k < b.depth(); ++k)
    hn::Store(hn::Zero(d), d, panel + (k + 1) * width - kLanes);
  copy_patch(b, b.k_along, panel, width);
  const hn::RebindToSigned<Whole> di;
  const auto exponent = hn::Set(di, 0x7f800000);
  auto largest = hn::Zero(di);
#pragma GCC unroll 4
  for (size_t i = 0; i < b.depth() * width; i += kLanes)
    largest = hn::Max(largest, hn::And(hn::BitCast(di, hn::Load(d, panel + i)), exponent));
  return hn::AllFalse(di, hn::Eq(largest, exponent));
}

// A band of `a` times a panel of `b`.
struct PanelProduct {
  const Terms* terms;
  size_t rows;
  const float* panel;
  float* sums;
  bool starts_block;
  float* c;  // Null unless the panel ends its block.
  size_t c_stride;
  size_t columns;
  bool accumulate;
  Patch next;  // The next panel of `b`, as it is stored.
};

template <size_t kVectors>
void multiply_panel(const PanelProduct p) {
  constexpr size_t kWidth = kVectors * kLanes;
  constexpr size_t kRowsAhead = 4;
  const Whole d;
  Lookahead next(p.next);
  const size_t fetches = divide_up(next.lines(), p.rows);
  for (size_t r = 0; r < p.rows; ++r) {
    float* const kept = p.sums + r * kWidth;
    hn::Vec<Whole> sums[kVectors];  // NOLINT(modernize-avoid-c-arrays): registers
#pragma GCC unroll 8
    for (size_t v = 0; v < kVectors; ++v)
      sums[v] = p.starts_block ? hn::Zero(d) : hn::Load(d, kept + v * kLanes);
    for (size_t i = 0; i < fetches && !next.done(); ++i) next.step();
    if (p.c != nullptr && r + kRowsAhead < p.rows) {
      const float* row = p.c + (r + kRowsAhead) * p.c_stride;
#pragma GCC unroll 8
      for (size_t i = 0; i < kWidth; i += kAlignedFloats) __builtin_prefetch(row + i);
      __builtin_prefetch(row + p.columns - 1);
    }
    const float* const values = &p.terms->values[r * kPanelDepth];
    for (uint64_t mask = p.terms->masks[r]; mask != 0; mask &= mask - 1) {
      const size_t k = std::countr_zero(mask);
      const float* b = p.panel + k * kWidth;
      const auto factor = hn::Set(d, values[k]);
#pragma GCC unroll 8
      for (size_t v = 0; v < kVectors; ++v)
        sums[v] = hn::MulAdd(factor, hn::Load(d, b + v * kLanes), sums[v]);
    }
    if (p.c == nullptr) {
#pragma GCC unroll 8
      for (size_t v = 0; v < kVectors; ++v) hn::Store(sums[v], d, kept + v * kLanes);
      continue;
    }
    float* const c = p.c + r * p.c_stride;
#pragma GCC unroll 8
    for (size_t v = 0; v < kVectors; ++v) {
      store_block_sum(sums[v], p.accumulate, v + 1 < kVectors ? kLanes : p.columns - v * kLanes,
                      c + v * kLanes);
    }
  }
}

template <size_t... kIndex>
constexpr auto panel_functions(std::index_sequence<kIndex...>) {
  return std::array{&multiply_panel<kIndex + 1>...};
}

constexpr auto kPanelFunctions = panel_functions(std::make_index_sequence<kMostVectors>());

// Computes `p`, which has at most a band of rows, and skips the zeros of its `a`.
bool multiply_band(const MatMul& p, Scratch& scratch) {
  const size_t depth = block_depth(p.k, 1);
  const size_t width = round_up(divide_up(p.n, divide_up(p.n, kMostColumns)), kLanes);
  const auto panel_of_b = [&](size_t k, size_t column) HWY_ATTR {
    if (k >= p.k) return Patch();
    const size_t end = std::min({p.k, k + kPanelDepth, (k / depth + 1) * depth});
    return patch_of(p.b, p.b.transposed, k, end - k).part(column, std::min(width, p.n - column));
  };
  for (size_t first = 0; first < p.k; first += depth) {
    const size_t end = std::min(p.k, first + depth);
    for (size_t k = first; k < end; k += kPanelDepth) {
      list_terms(patch_of(p.a, !p.a.transposed, k, std::min(kPanelDepth, end - k)).part(0, p.m),
                 scratch.terms[(k - first) / kPanelDepth]);
    }
    for (size_t column = 0; column < p.n; column += width) {
      for (size_t k = first; k < end; k += kPanelDepth) {
        const Patch b = panel_of_b(k, column);
        const size_t vectors = divide_up(b.breadth(), kLanes);
        if (!pack_finite(b, vectors * kLanes, scratch.panel.data())) return false;
        const bool ends_block = k + kPanelDepth >= end;
        kPanelFunctions[vectors - 1]({.terms = &scratch.terms[(k - first) / kPanelDepth],
                                      .rows = p.m,
                                      .panel = scratch.panel.data(),
                                      .sums = scratch.sums.data(),
                                      .starts_block = k == first,
                                      .c = ends_block ? p.c + column : nullptr,
                                      .c_stride = p.c_stride,
                                      .columns = b.breadth(),
                                      .accumulate = first > 0,
                                      .next = !ends_block ? panel_of_b(k + kPanelDepth, column)
                                              : column + width < p.n
                                                  ? panel_of_b(first, column + width)
                                                  : panel_of_b(end, 0)});
      }
    }
  }
  return true;
}

// The zeros of `b` are those of the left operand in the transposed product.
MatMul transposed(const MatMul& p) {
  return {.m = p.n,
          .n = p.m,
          .k = p.k,
          .a = {p.b.data, p.b.stride, !p.b.transposed},
          .b = {p.a.data, p.a.stride, !p.a.transposed}};
}

// The share of the values of `p.a` that are not zero, judged by runs of them that are spread out.
float sampled_density(const MatMul& p) {
  constexpr size_t kRuns = 32;
  constexpr size_t kRun = 16;
  constexpr size_t kRunsToGiveUp = 4;  // Most operands have no zeros at all.
  const size_t rows = p.a.transposed ? p.k : p.m;
  const size_t starts = (p.a.transposed ? p.m : p.k) - kRun + 1;
  size_t zeros = 0;
  for (size_t i = 0; i < kRuns && (i < kRunsToGiveUp || zeros > 0); ++i) {
    const float* run =
        p.a.data + i * 13 % kRuns * rows / kRuns * p.a.stride + i * 19 % kRuns * starts / kRuns;
    zeros += std::count(run, run + kRun, 0.0F);
  }
  return 1 - static_cast<float>(zeros) / (kRuns * kRun);
}

// About how long `multiply_band` takes over `p`, as a share of the time of `multiply_tile`.
float relative_time(const MatMul& p) {
  if (p.m < 16 || p.k < 16 || p.n < 4 * kLanes) return 1;
  const float overhead = 0.13F + 2 / static_cast<float>(p.m) + 6 / static_cast<float>(p.n);
  return overhead + 1.05F * sampled_density(p);
}

}  // namespace

SparseOperand choose_sparse_operand(const MatMul& product) {
  // `relative_time` was fitted with AVX2. Wider vectors leave its overheads a larger share.
  constexpr float kWorthwhile = kLanes >= 16 ? 0.65F : 0.85F;
  const float of_a = relative_time(product);
  const float of_b = relative_time(transposed(product)) + 5 / static_cast<float>(product.k);
  if (std::min(of_a, of_b) > kWorthwhile) return SparseOperand::kNeither;
  return of_a <= of_b ? SparseOperand::kA : SparseOperand::kB;
}

bool multiply_sparse_tile(const MatMul& product, SparseOperand sparse, Buffer<float>& room) {
  const bool swaps = sparse == SparseOperand::kB;
  const MatMul whole = swaps ? transposed(product) : product;
  const size_t band_rows = divide_up(whole.m, divide_up(whole.m, kSparseBandRows));
  constexpr size_t kScratchFloats = sizeof(Scratch) / sizeof(float);
  room.resize(kScratchFloats + (swaps ? band_rows * whole.n : 0));
  Scratch& scratch = *new (room.data()) Scratch;
  for (size_t row = 0; row < whole.m; row += band_rows) {
    MatMul band = whole;
    band.m = std::min(band_rows, whole.m - row);
    band.a.data += band.a.transposed ? row : row * band.a.stride;
    band.c = swaps ? room.data() + kScratchFloats : whole.c + row * whole.c_stride;
    band.c_stride = swaps ? whole.n : whole.c_stride;
    if (!multiply_band(band, scratch)) return false;
    if (!swaps) {
      finish_tile(band);
    } else {
      copy_patch({band.c, band.n, band.m, band.n}, true, product.c + row, product.c_stride);
    }
  }
  if (swaps) finish_tile(product);
  return true;
}

}  // namespace oarlock::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock {

HWY_EXPORT(choose_sparse_operand);
HWY_EXPORT(multiply_sparse_tile);

SparseOperand choose_sparse_operand(const MatMul& product, Precision precision) {
  constexpr size_t kLeastWork = size_t{1} << 18;  // Multiply-adds that are worth the sampling.
  if (product.m * product.n * product.k < kLeastWork || precision == Precision::kBf16 ||
      product.accumulate || product.b.packed || !has_packed_products())
    return SparseOperand::kNeither;
  return HWY_DYNAMIC_DISPATCH(choose_sparse_operand)(product);
}

bool multiply_sparse_tile(const MatMul& product, SparseOperand sparse) {
  return HWY_DYNAMIC_DISPATCH(multiply_sparse_tile)(product, sparse, product_scratch());
}

}  // namespace oarlock
#endif
