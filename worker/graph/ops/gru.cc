// gru(x, w_0, b_0, w_1, b_1, [b_2], [state]) runs over each innermost sequence of x, and gives the
// state after every item. gru_unit takes the same inputs and makes one step for each row.
//
//   [r, u] = sigmoid([x, h] w_0 + b_0)
//   c      = tanh([x, r h] w_1 + b_1)                      reset = "before"
//            tanh([x, 0] w_1 + b_1 + r ([0, h] w_1 + b_2))  reset = "after"
//            tanh([x, h] w_1 + b_1)                        reset = "none"
//   h'     = u h + (1 - u) c

#include <array>

#include "worker/graph/ops/ops.h"
#include "worker/graph/ops/recurrent_input.h"
#include "worker/graph/ops/time_packing.h"

namespace oarlock {
namespace {

enum Input { kX, kGateWeights, kGateBias, kCandidateWeights, kCandidateBias, kRecurrentBias };
enum class Reset { kBefore, kAfter, kNone };

Reset reset_of(const Attributes& attributes) {
  constexpr std::array<std::string_view, 3> kNames = {"before", "after", "none"};
  return static_cast<Reset>(attributes.choice("reset", kNames));
}

size_t state_input(Reset reset) { return kRecurrentBias + (reset == Reset::kAfter ? 1 : 0); }

template <bool kUnit>
ValueType infer(Signature& s) {
  const size_t state = state_input(reset_of(s.attributes));
  s.count(state + (kUnit ? 1 : 0), state + 1);
  const ValueType& x = s.rows(kX);
  if (!kUnit && x.rows->depth == 0) throw InputError("it needs a sequence, not {}", to_string(x));
  const size_t size = s.fixed(kCandidateBias).width();
  const std::array<Shape, 5> shapes = {
      {{x.width() + size, 2 * size}, {2 * size}, {x.width() + size, size}, {size}, {size}}};
  for (size_t i = kGateWeights; i < state; ++i) {
    if (s.fixed(i).shape == shapes[i - 1]) continue;
    throw InputError("input {} must be {}, not {}", i, to_string(shapes[i - 1]),
                     to_string(s.in[i]));
  }
  if (s.in.size() > state) {
    s.same_rows(kUnit ? *x.rows : x.rows->parent(), *s.rows(state).rows);
    if (s.in[state].width() != size) {
      throw InputError("the state is {}, but the size is {}", to_string(s.in[state]), size);
    }
  }
  return {.rows = x.rows, .shape = {size}};
}

// One call of the gru or gru_unit operator. It lays its arrays out in the operator's scratch, which
// the forward pass fills and the backward pass overwrites.
class Gru {
 public:
  Gru(const Context& c, const TimePacking& packing) : c_(c), packing_(packing) {}

  size_t scratch_floats() const { return scratch_.floats(); }

  void forward() {
    x_.plan();
    x_.project(of_inputs(kGateWeights), 2 * size_, c_.in[kGateBias].values, gates_);
    x_.project(of_inputs(kCandidateWeights), size_, c_.in[kCandidateBias].values, candidates_);
    if (state_ != nullptr) {
      packing_.pack_first(state_->values, size_, before_);
    } else {
      k_.fill(0, before_, running(0) * size_);
    }
    prepare_recurrent(false);
    packing_.for_each_share([&](const Range& sequences) {
      for (size_t t = 0; running(t) > sequences.first; ++t) {
        const Range now = packing_.places_of(sequences, t);
        const Range next = packing_.places_of(sequences, t + 1);
        step_forward(now);
        copy_all(c_, at(states_, now), at(before_, next), next.size() * size_);
      }
    });
    packing_.unpack(states_, size_, c_.out.values);
  }

  void backward() {
    x_.recall();
    packing_.pack(c_.out.gradient, size_, states_);
    prepare_recurrent(true);
    packing_.for_each_share([&](const Range& sequences) {
      // The output's gradient has been gathered, so it is free.
      float* const spare = c_.out.gradient + sequences.first * size_;
      for (size_t t = packing_.steps(); t-- > 0;) {
        const Range now = packing_.places_of(sequences, t);
        const Range next = packing_.places_of(sequences, t + 1);
        if (now.size() == 0) continue;
        k_.arithmetic(Arithmetic::kAdd, Broadcast::same(next.size() * size_), at(states_, now),
                      at(states_, next), at(states_, now));
        step_backward(now, spare);
      }
    });
    weight_gradients();
    if (state_ != nullptr && state_->gradient != nullptr) {
      packing_.unpack_first(states_, size_, state_->gradient);
    }
    if (c_.in[kX].gradient == nullptr) return;
    x_.add_gradient(gates_, 2 * size_, of_inputs(kGateWeights), true);
    x_.add_gradient(candidates_, size_, of_inputs(kCandidateWeights), false);
    x_.unpack_gradient();
  }

 private:
  size_t running(size_t t) const { return packing_.running(t); }
  float* at(float* array, const Range& places) const { return array + places.first * size_; }
  GruStep step(const Range& places) const {
    return {places.size(), size_, gates_ + places.first * 2 * size_};
  }
  size_t columns(Input weights) const { return c_.in[weights].type->shape[1]; }
  MatrixView of_inputs(Input weights) const { return {c_.in[weights].values, columns(weights)}; }
  const MatrixView& recurrent(Input weights) const {
    return recurrent_[weights == kGateWeights ? 0 : 1];
  }

  void prepare_recurrent(bool transposed) {
    for (size_t i = 0; const Input weights : {kGateWeights, kCandidateWeights}) {
      const size_t n = columns(weights);
      MatrixView view{c_.in[weights].values + inputs_ * n, n, transposed};
      if (packing_.reuses_weights())
        view = k_.pack(view, transposed ? n : size_, transposed ? size_ : n, packed_[i]);
      recurrent_[i++] = view;
    }
  }
  float* room_for_packed(size_t n) {
    return scratch_.take(std::max(k_.packed_floats(size_, n), k_.packed_floats(n, size_)));
  }

  void step_forward(const Range& places) {
    const GruStep s = step(places);
    const float* before = at(before_, places);
    float* candidate = at(candidates_, places);
    k_.matmul({s.rows,
               2 * size_,
               size_,
               {before, size_},
               recurrent(kGateWeights),
               s.gates,
               2 * size_,
               true,
               nullptr,
               Activation::kSigmoid});
    const MatrixView weights = recurrent(kCandidateWeights);
    if (reset_ == Reset::kAfter) {
      k_.matmul({s.rows,
                 size_,
                 size_,
                 {before, size_},
                 weights,
                 at(extra_, places),
                 size_,
                 false,
                 c_.in[kRecurrentBias].values});
      k_.gru_reset(s, at(extra_, places), true, candidate);
      k_.activate(Activation::kTanh, candidate, candidate, s.rows * size_);
    } else {
      if (reset_ == Reset::kBefore) k_.gru_reset(s, before, false, at(extra_, places));
      k_.matmul({s.rows,
                 size_,
                 size_,
                 {reset_ == Reset::kBefore ? at(extra_, places) : before, size_},
                 weights,
                 candidate,
                 size_,
                 true,
                 nullptr,
                 Activation::kTanh});
    }
    k_.gru_blend(s, before, candidate, at(states_, places));
  }

  // Turns the gradient of a step's result into that of the state before it, in place.
  void step_backward(const Range& places, float* spare) {
    const GruStep s = step(places);
    float* dh = at(states_, places);
    float* candidate = at(candidates_, places);
    const auto back = [&](Input weights, const float* slope, float* to, bool accumulate) {
      const size_t n = columns(weights);
      k_.matmul({s.rows, size_, n, {slope, n}, recurrent(weights), to, size_, accumulate});
    };
    k_.gru_blend_backward(s, at(before_, places), candidate, dh);
    if (reset_ == Reset::kBefore) {
      back(kCandidateWeights, candidate, spare, false);
      k_.gru_reset_backward(s, at(before_, places), spare, true, dh);
    } else if (reset_ == Reset::kAfter) {
      k_.gru_reset_backward(s, at(extra_, places), candidate, false, at(extra_, places));
      back(kCandidateWeights, at(extra_, places), dh, true);
    } else {
      k_.fill(0, spare, s.rows * size_);
      k_.copy(spare, size_, s.gates, 2 * size_, s.rows, size_);
      back(kCandidateWeights, candidate, dh, true);
    }
    back(kGateWeights, s.gates, dh, true);
  }

  void weight_gradients() {
    const auto of_layer = [&](Input weights, Input bias, const float* slope, const float* states,
                              const float* state_slope) {
      float* gradient = c_.in[weights].gradient;
      const size_t n = columns(weights);
      x_.parameter_gradients(slope, n, gradient, n, c_.in[bias].gradient);
      if (gradient == nullptr) return;
      k_.matmul(
          {size_, n, places_, {states, size_, true}, {state_slope, n}, gradient + inputs_ * n, n});
    };
    of_layer(kGateWeights, kGateBias, gates_, before_, gates_);
    of_layer(kCandidateWeights, kCandidateBias, candidates_,
             reset_ == Reset::kBefore ? extra_ : before_,
             reset_ == Reset::kAfter ? extra_ : candidates_);
    if (reset_ == Reset::kAfter && c_.in[kRecurrentBias].gradient != nullptr)
      k_.sum_to({{places_, 1}, {size_, size_}}, extra_, c_.in[kRecurrentBias].gradient);
  }

  const Context& c_;
  TimePacking packing_;
  Kernels& k_ = c_.kernels;
  Reset reset_ = reset_of(c_.attributes);
  size_t places_ = packing_.places();
  size_t inputs_ = c_.in[kX].width;
  size_t size_ = c_.out.width;
  const Operand* state_ = c_.in.size() > state_input(reset_) ? &c_.in.back() : nullptr;

  ScratchArrays scratch_{c_};
  // These arrays are packed by time. The backward pass overwrites each with its gradient, except
  // `before_`.
  RecurrentInput x_{c_, packing_, scratch_, 2 * size_};
  float* gates_ = scratch_.take(places_ * 2 * size_);
  float* candidates_ = scratch_.take(places_ * size_);
  float* before_ = scratch_.take(places_ * size_);
  float* states_ = scratch_.take(places_ * size_);
  // With reset = "before": r h, which the backward pass keeps. With "after": what r multiplies.
  float* extra_ = scratch_.take(reset_ == Reset::kNone ? 0 : places_ * size_);
  // The part of the gates' and of the candidate's weights that multiplies the state.
  std::array<float*, 2> packed_{room_for_packed(2 * size_), room_for_packed(size_)};
  std::array<MatrixView, 2> recurrent_{};
};

template <bool kUnit>
Operator make(std::string_view name) {
  return {name, infer<kUnit>,
          [](const Context& c) {
            Gru(c, {c, kUnit}).forward();
          },
          [](const Context& c) {
            Gru(c, {c, kUnit}).backward();
          },
          [](const Context& c) { return Gru(c, TimePacking::largest(c, kUnit)).scratch_floats(); }};
}

}  // namespace

std::vector<Operator> gru_operators() { return {make<false>("gru"), make<true>("gru_unit")}; }

}  // namespace oarlock
