#pragma once

#include "worker/kernels/kernels.h"

namespace oarlock {

// Computes `product`, with m, n and k above 0, on the calling thread.
//
// k is cut into blocks by its size alone. Within a block, an element's terms are added in order,
// and then the blocks' sums are added in order. So an element's bits depend neither on m and n nor
// on where it lies, and callers may cut a product into tiles as they please.
void multiply_tile(const MatMul& product, Precision precision);

// Writes b[k, n] as panels of columns, one after another and each with room for all of k. A tile
// whose `b` is marked as packed reads them in place. Call it only if `has_packed_products`.
void pack_operand(const MatrixView& b, size_t k, size_t n, Precision precision, float* panels);
bool has_packed_products();

// A tile whose columns and rows are multiples of these sizes wastes no part of the innermost loop.
inline constexpr size_t kPanelColumns = 64;
inline constexpr size_t kStripRows = 6;

}  // namespace oarlock
