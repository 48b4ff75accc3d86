#pragma once

#include "common/core/buffer.h"
#include "worker/kernels/kernels.h"

namespace oarlock {

// `multiply_tile` for processors that have no kernel of ours. k is cut into blocks of `depth`
// terms.
void multiply_portably(const MatMul& product, Precision precision, size_t depth,
                       Buffer<float>& scratch);

}  // namespace oarlock
