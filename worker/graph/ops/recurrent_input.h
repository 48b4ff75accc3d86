#pragma once

#include <bit>

#include "worker/graph/ops/ops.h"
#include "worker/graph/ops/time_packing.h"

namespace oarlock {

// A recurrent operator's first input, packed by time, and its products with the weights.
//
// Its rows are often the embeddings of a few tokens. If at most half of them are distinct, each
// distinct row is multiplied only once. That changes no bit of the forward pass. It orders the sums
// of the gradients by the rows' values, and so in the same way on any layout. With bf16, a group's
// gradients are added before they are rounded.
//
// It lives for one call of the operator, and keeps its state in the operator's scratch and numbers.
class RecurrentInput {
 public:
  // `widest` is the most columns that a product will have. `packing` must outlive it.
  RecurrentInput(const Context& c, TimePacking& packing, ScratchArrays& scratch, size_t widest);

  // These do the same for the packing too.
  void plan();    // In the forward pass.
  void recall();  // In the backward pass.

  // y[places, columns] = x weights + bias
  void project(const MatrixView& weights, size_t columns, const float* bias, float* y) const;
  // Gives the gradients of `project`'s weights, whose rows are `stride` apart, and of its bias.
  // Either may be null.
  void parameter_gradients(const float* dy, size_t columns, float* weights, size_t stride,
                           float* bias) const;
  // Adds a product's part to the input's gradient, or with `first` begins it. That overwrites the
  // input, so it comes after all `parameter_gradients`.
  void add_gradient(const float* dy, size_t columns, MatrixView weights, bool first) const;
  void unpack_gradient() const { packing_.unpack(x_, width_, c_.in[0].gradient); }

 private:
  size_t table_size() const { return std::bit_ceil(2 * most_groups_ + 2); }
  void point_into_numbers();
  size_t find_groups();
  void list_members();

  const Context& c_;
  TimePacking& packing_;
  size_t places_;
  size_t width_;
  size_t most_groups_;  // A group is the places that have equal rows.

  float* x_;
  float* distinct_;  // Each group's row.
  float* by_group_;  // Each group's product, or the sum of its gradients.

  uint32_t* groups_ = nullptr;  // How many there are, or 0 if there are too many.
  uint32_t* group_of_ = nullptr;
  uint32_t* firsts_ = nullptr;   // Each group's first place.
  uint32_t* members_ = nullptr;  // The places, group after group.
  uint32_t* starts_ = nullptr;   // Where each group begins in `members_`.
  uint32_t* table_ = nullptr;    // Groups by the hash of their row.
};

}  // namespace oarlock
