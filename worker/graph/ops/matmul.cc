#include "worker/graph/ops/ops.h"

namespace oarlock {
namespace {

// matmul(a, b): a row of `a` is [..., k] and one of `b` is [k, n], which gives [..., n]. Either may
// be without rows, and is then the same for every row of the other.
namespace matmul {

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

}  // namespace matmul

// For each row x of [fields, dim], gives the part of x x' below its diagonal, row by row.
namespace pairwise_dots {

// Where the dots of field i with those before it start.
size_t first_dot(size_t i) { return i * (i - 1) / 2; }

ValueType infer(Signature& s) {
  s.count(1, 1);
  const ValueType& x = s.rows(0);
  if (x.shape.size() != 2 || x.shape[0] < 2) {
    throw InputError("it needs [fields, dim] rows of two fields or more, not {}", to_string(x));
  }
  return {.rows = x.rows, .shape = {first_dot(x.shape[0])}};
}

// Two [fields, fields] matrices for each row.
size_t scratch(const Context& c) {
  const size_t fields = c.in[0].type->shape[0];
  return 2 * c.out.rows * fields * fields;
}

void forward(const Context& c) {
  const Operand& x = c.in[0];
  if (x.rows == 0) return;
  const size_t n = x.type->shape[0];
  const size_t dim = x.type->shape[1];
  c.kernels.matmul_each({n, n, dim, {x.values, dim}, {x.values, dim, true}, c.scratch, n},
                        {x.rows, x.width, x.width, n * n});
  for (size_t i = 1; i < n; ++i) {
    c.kernels.copy(c.scratch + i * n, n * n, c.out.values + first_dot(i), c.out.width, x.rows, i);
  }
}

// With g the gradient below the diagonal, dx = (g + g') x: one product where matmul takes two.
void backward(const Context& c) {
  const Operand& x = c.in[0];
  if (x.rows == 0) return;
  const size_t n = x.type->shape[0];
  const size_t dim = x.type->shape[1];
  const size_t floats = x.rows * n * n;
  float* g = c.scratch;
  c.kernels.fill(0, g, floats);
  for (size_t i = 1; i < n; ++i) {
    c.kernels.copy(c.out.gradient + first_dot(i), c.out.width, g + i * n, n * n, x.rows, i);
  }
  c.kernels.transpose(g, x.rows, n, n, g + floats);
  c.kernels.arithmetic(Arithmetic::kAdd, Broadcast::same(floats), g, g + floats, g);
  c.kernels.matmul_each({n, dim, n, {g, n}, {x.values, dim}, x.gradient, dim},
                        {x.rows, n * n, x.width, x.width});
}

}  // namespace pairwise_dots

}  // namespace

std::vector<Operator> matmul_operators() {
  return {{"matmul", matmul::infer, matmul::forward, matmul::backward},
          {"pairwise_dots", pairwise_dots::infer, pairwise_dots::forward, pairwise_dots::backward,
           pairwise_dots::scratch}};
}

}  // namespace oarlock
