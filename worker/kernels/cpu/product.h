#pragma once

#include "common/core/buffer.h"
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

inline constexpr size_t kMostDepth = 256;  // The most words of 32 bits along k in one block.

// How many of an element's k terms are in one block, where a word holds `per_word` values.
constexpr size_t block_depth(size_t k, size_t per_word) {
  return round_up(divide_up(k, divide_up(k, kMostDepth * per_word)), 8 * per_word);
}

// The calling thread's room for packed operands.
Buffer<float>& product_scratch();

// A tile whose columns and rows are multiples of these sizes wastes no part of the innermost loop.
inline constexpr size_t kPanelColumns = 64;
inline constexpr size_t kStripRows = 6;

}  // namespace oarlock
