#include "worker/graph/ops/ops.h"

namespace oarlock {
namespace {

// Joins the inputs' rows, each flattened.
namespace concat {

ValueType infer(Signature& s) {
  s.count(1, SIZE_MAX);
  size_t width = 0;
  for (size_t i = 0; i < s.in.size(); ++i) {
    s.same_rows(*s.rows(0).rows, *s.rows(i).rows);
    width += s.in[i].width();
  }
  return {.rows = s.in[0].rows, .shape = {width}};
}

void forward(const Context& c) {
  size_t column = 0;
  for (const Operand& x : c.in) {
    c.kernels.copy(x.values, x.width, c.out.values + column, c.out.width, x.rows, x.width);
    column += x.width;
  }
}

void backward(const Context& c) {
  size_t column = 0;
  for (const Operand& x : c.in) {
    if (x.gradient != nullptr) {
      c.kernels.copy(c.out.gradient + column, c.out.width, x.gradient, x.width, x.rows, x.width);
    }
    column += x.width;
  }
}

}  // namespace concat

}  // namespace

std::vector<Operator> shape_operators() {
  return {{"concat", concat::infer, concat::forward, concat::backward}};
}

}  // namespace oarlock
