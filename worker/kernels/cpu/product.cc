// Matrix products. A BLAS library is as quick in f32, but its bits vary with how the work is cut,
// and for bf16 it needs a pass over the weights to round them. The kernels here round as they pack.

#include "worker/kernels/cpu/product.h"

#include <algorithm>
#include <utility>

#include "common/core/buffer.h"
#include "common/core/instructions.h"
#include "worker/kernels/cpu/cpu_kernels.h"
#include "worker/kernels/cpu/portable_product.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/product.cc"
#include <hwy/foreach_target.h>
#include "worker/kernels/cpu/packing-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace oarlock::HWY_NAMESPACE {
namespace {

constexpr size_t kBandRows = 8 * kStripRows;  // The rows of `a` that are packed at once.

// A strip of `a` times a panel of `b`.
struct Cell {
  const float* a;
  size_t a_row_step;
  size_t a_k_step;
  const float* b;
  size_t b_step;  // Floats from one k of `b` to the next, if `b` is not packed.
  size_t depth;
  float* c;
  size_t c_stride;
  size_t columns;
  bool accumulate;
  Lookahead* ahead;  // The next strip of c, band of a and block of b.
};

template <bool kPairs, size_t kRows, size_t kVectors, bool kPacked = true>
void multiply_cell(const Cell& cell) {
  const Whole d;
  hn::Vec<Whole> sums[kRows][kVectors];  // NOLINT(modernize-avoid-c-arrays): registers
#pragma GCC unroll 6
  for (size_t r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (size_t v = 0; v < kVectors; ++v) sums[r][v] = hn::Zero(d);
  }
  const float* a = cell.a;
  const float* b = cell.b;
  const size_t row_step = cell.a_row_step;
  const size_t k_step = cell.a_k_step;
  const size_t b_step = kPacked ? kPanel : cell.b_step;
  constexpr size_t kBetweenFetches = kLanes >= 16 ? 4 : 16;
  Lookahead first = cell.ahead[0].done() ? cell.ahead[1] : cell.ahead[0];
  Lookahead& home = cell.ahead[cell.ahead[0].done() ? 1 : 0];
  Lookahead second = cell.ahead[2];
  for (size_t left = cell.depth; left > 0;) {
    if (!first.done()) first.step();
    if (!second.done()) second.step();
    const size_t count = first.done() && second.done() ? left : std::min(left, kBetweenFetches);
    left -= count;
    for (const float* end = b + count * b_step; b != end; b += b_step, a += k_step) {
      hn::Vec<Whole> right[kVectors];  // NOLINT(modernize-avoid-c-arrays)
#pragma GCC unroll 4
      for (size_t v = 0; v < kVectors; ++v) right[v] = hn::LoadU(d, b + v * kLanes);
#pragma GCC unroll 6
      for (size_t r = 0; r < kRows; ++r) {
        const auto value = hn::Set(d, a[r * row_step]);
#pragma GCC unroll 4
        for (size_t v = 0; v < kVectors; ++v) {
#if HWY_TARGET == HWY_AVX3
          if constexpr (kPairs) {
            sums[r][v] = add_pair_products(value, right[v], sums[r][v]);
            continue;
          }
#endif
          sums[r][v] = hn::MulAdd(value, right[v], sums[r][v]);
        }
      }
    }
  }
  home = first;
  cell.ahead[2] = second;

  const size_t last = cell.columns - (kVectors - 1) * kLanes;
  const bool accumulate = cell.accumulate;
  float* const c = cell.c;
  const size_t c_stride = cell.c_stride;
#pragma GCC unroll 6
  for (size_t r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (size_t v = 0; v < kVectors; ++v) {
      store_block_sum(sums[r][v], accumulate, v + 1 < kVectors ? kLanes : last,
                      c + r * c_stride + v * kLanes);
    }
  }
}

template <bool kPairs, size_t... kIndex>
constexpr auto cell_functions(std::index_sequence<kIndex...>) {
  return std::array{
      &multiply_cell<kPairs, kIndex / kPanelVectors + 1, kIndex % kPanelVectors + 1>...};
}

template <size_t... kIndex>
constexpr auto unpacked_cell_functions(std::index_sequence<kIndex...>) {
  return std::array{&multiply_cell<false, kIndex + 1, kPanelVectors, false>...};
}

constexpr auto kUnpackedCells = unpacked_cell_functions(std::make_index_sequence<kStripRows>());

// Computes one tile on the calling thread. It packs each block of `b`, which then stays in the
// second-level cache, and multiplies every band of rows of `a` by it.
template <Word kWord>
class Multiplier {
 public:
  static constexpr size_t kPerWord = kWord == Word::kPair ? 2 : 1;
  static constexpr size_t kPanelsFloats =
      kMostDepth * (kLanes >= 16 ? 512 : 256);  // Half a usual L2.
  static constexpr size_t kPartFloats = kMostDepth * kPanelColumns;
  static constexpr size_t kScratchFloats = kPanelsFloats + 2 * kPartFloats;

  Multiplier(const MatMul& product, float* scratch)
      : p_(product),
        depth_(block_depth(p_.k, kPerWord)),
        columns_(kPanelsFloats / (depth_ / kPerWord) / kPanelColumns * kPanelColumns),
        panels_(scratch),
        words_(panels_ + kPanelsFloats),
        strips_(words_ + kPartFloats) {}

  void pack_into(float* panels) {
    for (size_t k = 0; k < p_.k; k += depth_) {
      const Patch block = patch(p_.b, p_.b.transposed, k);
      for (size_t j = 0; j < p_.n; j += kPanel) {
        pack_panel(to_words<kWord>(block.part(j, std::min(kPanel, p_.n - j)), words_),
                   panels + j * p_.k + k * kPanel);
      }
    }
  }

  void run() {
    for (size_t column = 0; column < p_.n; column += columns_) {
      for (size_t k = 0; k < p_.k; k += depth_) multiply_block(k, column);
    }
  }

 private:
  // `of_a` gives a band of `a`, and `of_b` a block of `b`. Each is empty past the operand's end.
  Patch of_a(size_t row, size_t k) const {
    if (row >= p_.m || k >= p_.k) return {};
    return patch(p_.a, !p_.a.transposed, k).part(row, std::min(kBandRows, p_.m - row));
  }
  Patch of_b(size_t k, size_t column) const {
    if (column >= p_.n) return {};
    return patch(p_.b, p_.b.transposed, k).part(column, std::min(columns_, p_.n - column));
  }
  Patch patch(const MatrixView& view, bool k_along, size_t k) const {
    return patch_of(view, k_along, k, std::min(depth_, p_.k - k));
  }

  void multiply_block(size_t k, size_t column) {
    const Patch b = of_b(k, column);
    const size_t depth = divide_up(b.depth(), kPerWord);
    const size_t columns = b.breadth();
    // For a few rows, as in serving, packing would take longer than the product.
    const bool few = kWord == Word::kFloat && !b.k_along && p_.m <= kStripRows;
    const size_t unpacked = few ? columns / kPanel * kPanel : 0;
    const bool packed = p_.b.packed;
    const float* const panels = packed ? p_.b.data + column * p_.k + k * kPanel : panels_;
    const size_t panel_depth = packed ? p_.k : depth;
    for (size_t j = unpacked; !packed && j < columns; j += kPanel) {
      pack_panel(to_words<kWord>(b.part(j, std::min(kPanel, columns - j)), words_),
                 panels_ + j * depth);
    }
    const bool last = k + depth_ >= p_.k;
    std::array<Lookahead, 3> ahead;
    if (!few && !packed)
      ahead[2] = Lookahead(last ? of_b(0, column + columns_) : of_b(k + depth_, column));
    for (size_t row = 0; row < p_.m; row += kBandRows) {
      const Patch a = to_words<kWord>(of_a(row, k), words_);
      ahead[1] = Lookahead(row + kBandRows < p_.m ? of_a(row + kBandRows, k) : of_a(0, k + depth_));
      if (!a.k_along) pack_strips(a, strips_);
      for (size_t i = 0, rows = 0; i < a.breadth(); i += rows) {
        // A strip of under four rows has too few sums to keep the multipliers busy.
        const size_t left = a.breadth() - i;
        const bool halves = a.k_along && left > kStripRows && left < kStripRows + 4;
        rows = halves ? divide_up(left, 2) : std::min(kStripRows, left);
        float* const c = p_.c + (row + i) * p_.c_stride + column;
        Cell cell = a.k_along ? Cell{a.data + i * a.stride, a.stride, 1}
                              : Cell{strips_ + i * depth, 1, kStripRows};
        cell.depth = depth;
        cell.c_stride = p_.c_stride;
        cell.accumulate = p_.accumulate || k > 0;
        cell.ahead = ahead.data();
        const size_t below = std::min(kStripRows, p_.m - (row + i + rows));
        ahead[0] =
            Lookahead({c + (below > 0 ? rows * p_.c_stride : 0), p_.c_stride, below, columns});
        for (size_t j = 0; j < columns; j += kPanel) {
          cell.b = j < unpacked ? b.data + j : panels + j * panel_depth;
          cell.b_step = b.stride;
          cell.c = c + j;
          cell.columns = std::min(kPanel, columns - j);
          (j < unpacked ? kUnpackedCells[rows - 1]
                        : kCells[(rows - 1) * kPanelVectors + (cell.columns - 1) / kLanes])(cell);
        }
        if (last) {
          finish_tile({.m = rows,
                       .n = columns,
                       .c = c,
                       .c_stride = p_.c_stride,
                       .bias = p_.bias != nullptr ? p_.bias + column : nullptr,
                       .activation = p_.activation});
        }
      }
    }
  }

  static constexpr auto kCells =
      cell_functions<kWord == Word::kPair>(std::make_index_sequence<kStripRows * kPanelVectors>());

  const MatMul& p_;
  size_t depth_;  // A block of `b` is `depth_` values of k by `columns_`.
  size_t columns_;
  float* panels_;
  float* words_;
  float* strips_;
};

constexpr bool kHasVectors = HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128;

// Calls `use` with the Multiplier for `precision`.
template <typename Use>
void with_multiplier([[maybe_unused]] const MatMul& product, [[maybe_unused]] Precision precision,
                     [[maybe_unused]] Buffer<float>& scratch, [[maybe_unused]] const Use& use) {
#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
  scratch.resize(Multiplier<Word::kFloat>::kScratchFloats);
  if (precision != Precision::kBf16) return use(Multiplier<Word::kFloat>(product, scratch.data()));
#if HWY_TARGET == HWY_AVX3
  if (has_bf16_products()) return use(Multiplier<Word::kPair>(product, scratch.data()));
#endif
  use(Multiplier<Word::kRounded>(product, scratch.data()));
#endif
}

}  // namespace

bool has_packed_products() { return kHasVectors; }

void multiply_tile(const MatMul& product, Precision precision, Buffer<float>& scratch) {
  if (!kHasVectors)
    return multiply_portably(product, precision, block_depth(product.k, 1), scratch);
  with_multiplier(product, precision, scratch,
                  [](auto&& multiplier) HWY_ATTR { multiplier.run(); });
}

void pack_operand(const MatMul& product, Precision precision, Buffer<float>& scratch) {
  with_multiplier(product, precision, scratch,
                  [&](auto&& multiplier) HWY_ATTR { multiplier.pack_into(product.c); });
}

}  // namespace oarlock::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock {

HWY_EXPORT(has_packed_products);
HWY_EXPORT(multiply_tile);
HWY_EXPORT(pack_operand);

Buffer<float>& product_scratch() {
  thread_local Buffer<float> scratch;
  return scratch;
}

bool has_packed_products() { return HWY_DYNAMIC_DISPATCH(has_packed_products)(); }

void multiply_tile(const MatMul& product, Precision precision) {
  HWY_DYNAMIC_DISPATCH(multiply_tile)(product, precision, product_scratch());
}

void pack_operand(const MatrixView& b, size_t k, size_t n, Precision precision, float* panels) {
  HWY_DYNAMIC_DISPATCH(pack_operand)
  ({.n = n, .k = k, .b = b, .c = panels}, precision, product_scratch());
}

}  // namespace oarlock
#endif
