// The loss operators. Each takes (scores, labels), and gives its terms without reducing them.

#include "worker/graph/ops/ops.h"

namespace oarlock {
namespace {

ValueType infer_elementwise(Signature& s) {
  s.count(2, 2);
  if (s.in[1].kind == ValueType::Kind::kIds) throw InputError("its labels must be a dense_vector");
  s.same_rows(*s.rows(0).rows, *s.rows(1).rows);
  if (s.in[0].width() != s.in[1].width()) {
    throw InputError("the scores are {}, but the labels are {}", to_string(s.in[0]),
                     to_string(s.in[1]));
  }
  return s.in[0];
}

void combine(const Context& c, Arithmetic operation, const float* a, const float* b, float* y) {
  c.kernels.arithmetic(operation, Broadcast::same(c.out.size()), a, b, y);
}

// Sets input `i`'s gradient, if wanted, to factor * slope * dy.
void set_gradient(const Context& c, size_t i, float factor, const float* slope) {
  float* gradient = c.in[i].gradient;
  if (gradient == nullptr) return;
  combine(c, Arithmetic::kMultiply, slope, c.out.gradient, gradient);
  if (factor != 1) c.kernels.affine(gradient, factor, 0, gradient, c.out.size());
}

// (score - label)^2, with no factor of a half.
namespace squared_loss {

void forward(const Context& c) {
  combine(c, Arithmetic::kSubtract, c.in[0].values, c.in[1].values, c.scratch);
  combine(c, Arithmetic::kMultiply, c.scratch, c.scratch, c.out.values);
}

void backward(const Context& c) {
  set_gradient(c, 0, 2, c.scratch);
  set_gradient(c, 1, -2, c.scratch);
}

}  // namespace squared_loss

// The cross-entropy of sigmoid(score), for labels in [0, 1].
namespace logistic_loss {

void forward(const Context& c) {
  c.kernels.logistic_loss(c.in[0].values, c.in[1].values, c.out.values, c.out.size());
}

void backward(const Context& c) {
  c.kernels.activate(Activation::kSigmoid, c.in[0].values, c.scratch, c.out.size());
  combine(c, Arithmetic::kSubtract, c.scratch, c.in[1].values, c.scratch);
  set_gradient(c, 0, 1, c.scratch);
  set_gradient(c, 1, -1, c.in[0].values);
}

}  // namespace logistic_loss

// The cross-entropy of softmax(scores), for a class number in each row.
namespace softmax_loss {

ValueType infer(Signature& s) {
  s.count(2, 2);
  const ValueType& scores = s.rows(0);
  const InputType& labels = s.ids(1).ids;
  s.same_rows(*scores.rows, *s.in[1].rows);
  if (labels.kind != InputKind::kInteger || labels.dim == 0 || labels.dim > scores.width()) {
    throw InputError("the scores are {}, so the labels must be integers below {}",
                     to_string(scores), scores.width());
  }
  return {.rows = scores.rows, .shape = {1}};
}

size_t scratch(const Context& c) { return c.in[0].size(); }

void forward(const Context& c) {
  c.kernels.softmax_loss(c.in[0].values, c.in[1].ids->ids.data(), c.out.rows, c.in[0].width,
                         c.scratch, c.out.values);
}

void backward(const Context& c) {
  c.kernels.softmax_loss_backward(c.scratch, c.in[1].ids->ids.data(), c.out.gradient, c.out.rows,
                                  c.in[0].width, c.in[0].gradient);
}

}  // namespace softmax_loss

}  // namespace

std::vector<Operator> loss_operators() {
  return {{"squared_loss", infer_elementwise, squared_loss::forward, squared_loss::backward,
           output_size},
          {"logistic_loss", infer_elementwise, logistic_loss::forward, logistic_loss::backward,
           output_size},
          {"softmax_loss", softmax_loss::infer, softmax_loss::forward, softmax_loss::backward,
           softmax_loss::scratch}};
}

}  // namespace oarlock
