#include <dnnl.h>
#include <omp.h>

#include <algorithm>

#include "common/core/buffer.h"
#include "common/core/error.h"
#include "worker/kernels/cpu/cpu_kernels.h"

namespace oarlock {
namespace {

// oneDNN's bits vary with its thread count, so it gets one. The setting is the calling thread's
// own, and is put back because other users of OpenMP in the process share it.
class OneOpenMpThread {
 public:
  OneOpenMpThread() { omp_set_num_threads(1); }
  ~OneOpenMpThread() { omp_set_num_threads(saved_); }
  OneOpenMpThread(const OneOpenMpThread&) = delete;
  OneOpenMpThread& operator=(const OneOpenMpThread&) = delete;

 private:
  int saved_ = omp_get_max_threads();
};

struct TileShape {
  size_t rows;
  size_t columns;
};

// oneDNN repacks both operands for each tile, so tiles are as large as sharing the work allows.
TileShape tile_shape(size_t m, size_t n, size_t k) {
  constexpr size_t kSmallProduct = size_t{1} << 24;
  constexpr size_t kEnoughTiles = 8;
  if (m * n * k <= kSmallProduct) return {m, n};
  const auto even = [](size_t total, size_t most) {
    return round_up(divide_up(total, divide_up(total, most)), kAlignedFloats);
  };
  const size_t columns = even(n, n <= 512 ? 128 : (m <= 1024 ? 256 : 512));
  return {divide_up(n, columns) >= kEnoughTiles ? m : even(m, 512), columns};
}

void multiply(const MatMul& p) {
  const OneOpenMpThread one;
  const auto dim = [](size_t size) { return static_cast<dnnl_dim_t>(size); };
  const dnnl_status_t status =
      dnnl_sgemm(p.a.transposed ? 'T' : 'N', p.b.transposed ? 'T' : 'N', dim(p.m), dim(p.n),
                 dim(p.k), 1, p.a.data, dim(p.a.stride), p.b.data, dim(p.b.stride),
                 p.accumulate ? 1 : 0, p.c, dim(p.c_stride));
  if (status != dnnl_success) {
    throw Error("[matmul] oneDNN gave status {} for {} x {} x {}", static_cast<int>(status), p.m,
                p.n, p.k);
  }
}

}  // namespace

void CpuKernels::matmul(const MatMul& product) {
  if (product.m == 0 || product.n == 0) return;
  const TileShape shape = tile_shape(product.m, product.n, product.k);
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
      multiply(tile);
    } else if (!tile.accumulate) {
      for (size_t i = 0; i < tile.m; ++i) std::fill_n(tile.c + i * tile.c_stride, tile.n, 0.0F);
    }
    finish_tile(tile);
  });
}

}  // namespace oarlock
