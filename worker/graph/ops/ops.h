#pragma once

// The operators, by the file that defines them.

#include <vector>

#include "worker/graph/operator.h"

namespace oarlock {

std::vector<Operator> dense_operators();
std::vector<Operator> arithmetic_operators();
std::vector<Operator> shape_operators();
std::vector<Operator> sparse_operators();
std::vector<Operator> loss_operators();

// Rules that several operators share.

inline ValueType like_input(Signature& s) {
  s.count(1, 1);
  return s.floats(0);
}

inline size_t output_size(const Context& c) { return c.out.size(); }

inline void copy_all(const Context& c, const float* from, float* to, size_t count) {
  c.kernels.copy(from, count, to, count, 1, count);
}

}  // namespace oarlock
