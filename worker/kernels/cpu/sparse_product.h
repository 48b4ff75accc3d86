#pragma once

// Matrix products that skip the zeros of one operand, such as those that ReLU and dropout leave in
// a layer's input and in its gradient. They give the same bits as `multiply_tile`, so the choice
// between the two is one of speed alone.

#include "worker/kernels/kernels.h"

namespace oarlock {

enum class SparseOperand { kNeither, kA, kB };

// The operand whose zeros are worth skipping, judged by a sample of its values.
SparseOperand choose_sparse_operand(const MatMul& product, Precision precision);

// Computes `product` in f32 on the calling thread. It must not accumulate, nor have a packed
// operand. Returns false, with `c` undefined, if the other operand has a value that is not finite,
// since that value's product with zero is not zero.
bool multiply_sparse_tile(const MatMul& product, SparseOperand sparse);

}  // namespace oarlock
