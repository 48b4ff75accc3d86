#include "worker/kernels/cpu/portable_product.h"

#include <Eigen/Core>
#include <algorithm>

#include "common/core/range.h"
#include "common/core/vector_math.h"
#include "worker/kernels/cpu/cpu_kernels.h"

namespace oarlock {
namespace {

// Eigen's general product adds an element's terms in an order that depends on where it lies in the
// matrix. So every cell here has one shape, padded with zeros, and is a sum of outer products,
// which Eigen turns into whichever vector instructions the build's baseline has.
constexpr size_t kCellRows = 4;
constexpr size_t kCellColumns = 8;
using CellSums = Eigen::Matrix<float, kCellRows, kCellColumns, Eigen::RowMajor>;

// Packs rows `terms` of the first kWidth of `columns` as [terms, kWidth], with zeros past the end
// of `columns`.
template <size_t kWidth>
void pack_columns(const MatrixView& view, const Range& terms, const Range& columns,
                  Precision precision, float* packed) {
  const size_t width = std::min(kWidth, columns.size());
  const size_t term_step = view.transposed ? 1 : view.stride;
  const size_t column_step = view.transposed ? view.stride : 1;
  for (size_t k = 0; k < terms.size(); ++k) {
    const float* from = view.data + (terms.first + k) * term_step + columns.first * column_step;
    for (size_t j = 0; j < kWidth; ++j)
      packed[k * kWidth + j] = j < width ? from[j * column_step] : 0;
  }
  if (precision == Precision::kBf16) round_to_bf16(packed, packed, terms.size() * kWidth);
}

[[gnu::flatten]] CellSums sum_outer_products(const float* strip, const float* panel, size_t terms) {
  using Row = Eigen::Matrix<float, 1, kCellColumns>;
  CellSums sums = CellSums::Zero();
  for (size_t k = 0; k < terms; ++k) {
    const Eigen::Map<const Row> right(panel + k * kCellColumns);
#pragma GCC unroll 4
    for (Eigen::Index r = 0; r < sums.rows(); ++r) sums.row(r) += strip[k * kCellRows + r] * right;
  }
  return sums;
}

}  // namespace

void multiply_portably(const MatMul& product, Precision precision, size_t depth,
                       Buffer<float>& scratch) {
  scratch.resize(depth * (round_up(product.n, kCellColumns) + kCellRows));
  float* const strip = scratch.data();
  float* const panels = strip + depth * kCellRows;
  // `a` is viewed transposed, so that k runs down its rows as it does in `b`.
  const MatrixView a{product.a.data, product.a.stride, !product.a.transposed};
  for (size_t k = 0; k < product.k; k += depth) {
    const Range terms{k, std::min(k + depth, product.k)};
    for (size_t j = 0; j < product.n; j += kCellColumns)
      pack_columns<kCellColumns>(product.b, terms, {j, product.n}, precision, panels + j * depth);
    for (size_t i = 0; i < product.m; i += kCellRows) {
      pack_columns<kCellRows>(a, terms, {i, product.m}, precision, strip);
      for (size_t j = 0; j < product.n; j += kCellColumns) {
        const CellSums sums = sum_outer_products(strip, panels + j * depth, terms.size());
        for (size_t r = 0; r < std::min(kCellRows, product.m - i); ++r) {
          const auto columns = static_cast<Eigen::Index>(std::min(kCellColumns, product.n - j));
          Eigen::Map<Eigen::RowVectorXf> c(product.c + (i + r) * product.c_stride + j, columns);
          const auto row = sums.row(static_cast<Eigen::Index>(r)).head(columns);
          product.accumulate || k > 0 ? void(c += row) : void(c = row);
        }
      }
    }
  }
  finish_tile(product);
}

}  // namespace oarlock
