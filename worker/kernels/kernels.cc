#include "worker/kernels/kernels.h"

#include <algorithm>

#include "common/core/buffer.h"

namespace oarlock {

std::shared_ptr<float> Kernels::allocate(size_t floats) {
  const auto buffer = std::make_shared<Buffer<float>>(floats);
  return {buffer, buffer->data()};
}

void Kernels::read(const float* x, size_t count, float* host) { std::copy_n(x, count, host); }

void Kernels::matmul_each(const MatMul& first, const Repeats& repeats) {
  for (size_t i = 0; i < repeats.count; ++i) {
    MatMul product = first;
    product.a.data += i * repeats.a_step;
    product.b.data += i * repeats.b_step;
    product.c += i * repeats.c_step;
    matmul(product);
  }
}

}  // namespace oarlock
