#pragma once

#include "worker/kernels/kernels.h"

namespace oarlock {

// Computes `product`, with m, n and k above 0, on the calling thread.
//
// k is cut into blocks by its size alone. Within one, an element's terms are added in order, and
// then the blocks' sums are. So its bits depend neither on m and n nor on where it lies, and
// callers may cut a product into tiles as they please.
void multiply_tile(const MatMul& product, Precision precision);

// Tiles of a multiple of these waste no part of the innermost loop.
inline constexpr size_t kPanelColumns = 64;
inline constexpr size_t kStripRows = 6;

}  // namespace oarlock
