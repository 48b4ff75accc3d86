// matmul(a, b): a row of `a` is [..., k] and one of `b` is [k, n], which gives [..., n]. Either may
// be without rows, and is then the same for every row of the other.

#include "worker/graph/ops/ops.h"

namespace oarlock {
namespace {

ValueType infer(Signature& s) {
  s.count(2, 2);
  const ValueType& a = s.floats(0);
  const ValueType& b = s.floats(1);
  if (a.rows && b.rows) s.same_rows(*a.rows, *b.rows);
  if (a.shape.empty() || b.shape.size() != 2 || a.shape.back() != b.shape[0]) {
    throw InputError("it needs rows of [..., k] and [k, n], not {} and {}", to_string(a),
                     to_string(b));
  }
  ValueType type{.rows = a.rows ? a.rows : b.rows, .shape = a.shape};
  type.shape.back() = b.shape[1];
  return type;
}

// `count` products of [m, k] and [k, n]. If all share one `b`, they are stacked into one.
struct Products {
  explicit Products(const Context& c)
      : k(c.in[1].type->shape[0]),
        n(c.in[1].type->shape[1]),
        count(c.in[1].type->rows ? c.out.rows : 1),
        m((c.in[1].type->rows ? c.in[0].width : c.in[0].size()) / k),
        a_step(c.in[0].type->rows ? m * k : 0) {}

  size_t k, n, count, m, a_step;
};

void forward(const Context& c) {
  const auto [k, n, count, m, a_step] = Products(c);
  c.kernels.matmul_each({m, n, k, {c.in[0].values, k}, {c.in[1].values, n}, c.out.values, n},
                        {count, a_step, k * n, m * n});
}

void backward(const Context& c) {
  const auto [k, n, count, m, a_step] = Products(c);
  const Operand& a = c.in[0];
  const Operand& b = c.in[1];
  const MatrixView dy{c.out.gradient, n};
  if (a.gradient != nullptr) {
    const bool repeats = !a.type->rows;
    if (repeats) c.kernels.fill(0, a.gradient, a.size());
    c.kernels.matmul_each({m, k, n, dy, {b.values, n, true}, a.gradient, k, repeats},
                          {count, m * n, k * n, a_step});
  }
  if (b.gradient != nullptr) {
    c.kernels.matmul_each({k, n, m, {a.values, k, true}, dy, b.gradient, n},
                          {count, a_step, m * n, k * n});
  }
}

}  // namespace

std::vector<Operator> matmul_operators() { return {{"matmul", infer, forward, backward}}; }

}  // namespace oarlock
