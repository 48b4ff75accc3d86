#pragma once

// The operators, by the file that defines them.

#include <vector>

#include "worker/graph/operator.h"

namespace oarlock {

std::vector<Operator> dense_operators();
std::vector<Operator> arithmetic_operators();
std::vector<Operator> shape_operators();
std::vector<Operator> matmul_operators();
std::vector<Operator> reduce_operators();
std::vector<Operator> gru_operators();
std::vector<Operator> sparse_operators();
std::vector<Operator> loss_operators();

// Rules that several operators share.

inline ValueType like_input(Signature& s) {
  s.count(1, 1);
  return s.floats(0);
}

// The attribute "axis", which counts the axes of one row from 0.
inline size_t axis_of(const Attributes& attributes, const ValueType& type) {
  const size_t axis = attributes.whole("axis");
  if (axis >= type.shape.size())
    throw InputError("a row of {} has no axis {}", to_string(type), axis);
  return axis;
}

// The shape of `x` as [outer, length, inner], where `length` is the size of the attribute "axis".
inline Reduction around_axis(const Attributes& attributes, const Operand& x) {
  const Shape& shape = x.type->shape;
  const size_t axis = axis_of(attributes, *x.type);
  Reduction result{x.rows, shape[axis], 1};
  for (size_t i = 0; i < shape.size(); ++i) {
    if (i != axis) (i < axis ? result.outer : result.inner) *= shape[i];
  }
  return result;
}

inline size_t output_size(const Context& c) { return c.out.size(); }

inline void copy_all(const Context& c, const float* from, float* to, size_t count) {
  c.kernels.copy(from, count, to, count, 1, count);
}

}  // namespace oarlock
