#include <algorithm>

#include "common/core/buffer.h"
#include "worker/kernels/cpu/cpu_kernels.h"
#include "worker/kernels/cpu/product.h"
#include "worker/kernels/cpu/sparse_product.h"

namespace oarlock {
namespace {

struct TileShape {
  size_t rows;
  size_t columns;
};

// Each tile packs its own columns of b, so columns are shared out before rows are.
TileShape tile_shape(const MatMul& p, SparseOperand sparse, size_t threads) {
  constexpr size_t kLeastWork = size_t{1} << 19;  // Multiply-adds worth waking a thread for.
  constexpr size_t kMostRows = 2048;  // Keeps tasks short, so the progress counter rises.
  // Wider tiles gain nothing, except that each finds the zeros of `a` for itself.
  const size_t widest = sparse == SparseOperand::kA ? 2048 : p.k <= 256 ? 1024 : 512;
  const size_t sharers = std::clamp<size_t>(p.m * p.n * p.k / kLeastWork, 1, threads);
  const auto even = [](size_t total, size_t parts, size_t unit) {
    return round_up(divide_up(total, parts), unit);
  };
  const size_t columns = even(p.n, round_up(divide_up(p.n, widest), sharers), kPanelColumns);
  const size_t across = divide_up(p.n, columns);
  const size_t down = divide_up(p.m, kMostRows);
  // When there are few tiles they must be of equal size, or threads would wait for the largest.
  const bool fair = across % sharers == 0 && across * columns - p.n < columns / 4;
  if (!fair && across * down < 4 * sharers) {
    return {even(p.m, round_up(down, sharers), kStripRows), widest};
  }
  return {even(p.m, down, kStripRows), columns};
}

}  // namespace

size_t CpuKernels::packed_floats(size_t k, size_t n) const {
  return k * round_up(n, kPanelColumns);
}

MatrixView CpuKernels::pack(const MatrixView& b, size_t k, size_t n, float* room) {
  if (k == 0 || !has_packed_products()) return b;
  pool_.run(divide_up(n, kPanelColumns), [&](size_t i) {
    const size_t column = i * kPanelColumns;
    MatrixView part = b;
    part.data += b.transposed ? column * b.stride : column;
    pack_operand(part, k, std::min(kPanelColumns, n - column), precision_, room + column * k);
  });
  // As in a transposed matrix, a tile's columns begin k floats further for each column before them.
  return {room, k, true, true};
}

void CpuKernels::matmul(const MatMul& product) {
  if (product.m == 0 || product.n == 0) return;
  const SparseOperand sparse = choose_sparse_operand(product, precision_);
  const TileShape shape = tile_shape(product, sparse, pool_.free_threads());
  const size_t across = divide_up(product.n, shape.columns);
  pool_.run(divide_up(product.m, shape.rows) * across, [&](size_t index) {
    const size_t row = index / across * shape.rows;
    const size_t column = index % across * shape.columns;
    MatMul tile = product;
    tile.m = std::min(shape.rows, product.m - row);
    tile.n = std::min(shape.columns, product.n - column);
    tile.c += row * tile.c_stride + column;
    if (tile.bias != nullptr) tile.bias += column;
    if (tile.k > 0) {
      tile.a.data += tile.a.transposed ? row : row * tile.a.stride;
      tile.b.data += tile.b.transposed ? column * tile.b.stride : column;
      if (sparse != SparseOperand::kNeither && multiply_sparse_tile(tile, sparse)) return;
      return multiply_tile(tile, precision_);
    }
    for (size_t i = 0; !tile.accumulate && i < tile.m; ++i) {
      std::fill_n(tile.c + i * tile.c_stride, tile.n, 0.0F);
    }
    finish_tile(tile);
  });
}

}  // namespace oarlock
