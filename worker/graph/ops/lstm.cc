// lstm(x, w, b) runs over each innermost sequence of x, from zeros, and gives h after every item.
//
//   [i, f, g, o] = [x, h] w + b
//   c' = sigmoid(f) c + sigmoid(i) tanh(g)
//   h' = sigmoid(o) tanh(c')

#include <array>

#include "worker/graph/ops/ops.h"
#include "worker/graph/ops/recurrent_input.h"
#include "worker/graph/ops/time_packing.h"

namespace oarlock {
namespace {

// One call of the operator. It lays its arrays out in the operator's scratch, packed by time. Each
// gate has an array of its own, so that plain element-wise kernels can work on it.
class Lstm {
 public:
  enum Input { kX, kWeights, kBias };

  static ValueType infer(Signature& s) {
    s.count(3, 3);
    const ValueType& x = s.sequence(kX);
    const size_t size = s.fixed(kBias).width() / kGates;
    const Shape weights = {x.width() + size, kGates * size};
    if (s.in[kBias].shape != Shape{weights[1]} || s.fixed(kWeights).shape != weights) {
      throw InputError(
          "its weights and bias must be [{} + size, 4 size] and [4 size], not {} and {}", x.width(),
          to_string(s.in[kWeights]), to_string(s.in[kBias]));
    }
    return {.rows = x.rows, .shape = {size}};
  }

  Lstm(const Context& c, const TimePacking& packing) : c_(c), packing_(packing) {
    for (float*& gate : gates_) gate = states();
    for (float*& packed : packed_) packed = scratch_.take(k_.packed_floats(size_, size_));
  }

  size_t scratch_floats() const { return scratch_.floats(); }

  void forward() {
    x_.plan();
    for (size_t g = 0; g < kGates; ++g)
      x_.project(weights(0, g), size_, c_.in[kBias].values + g * size_, gates_[g]);
    k_.fill(0, h_before_, packing_.running(0) * size_);
    k_.fill(0, c_before_, packing_.running(0) * size_);
    prepare_recurrent(false);
    packing_.for_each_share([&](const Range& sequences) {
      for (size_t t = 0; packing_.running(t) > sequences.first; ++t)
        step_forward(packing_.places_of(sequences, t), packing_.places_of(sequences, t + 1),
                     at(work_, sequences));
    });
    packing_.unpack(h_, size_, c_.out.values);
  }

  void backward() {
    x_.recall();
    packing_.pack(c_.out.gradient, size_, h_);
    prepare_recurrent(true);
    packing_.for_each_share([&](const Range& sequences) {
      for (size_t t = packing_.steps(); t-- > 0;) {
        const Range now = packing_.places_of(sequences, t);
        if (now.size() > 0)
          step_backward(now, packing_.places_of(sequences, t + 1), at(work_, sequences));
      }
    });
    for (size_t g = 0; g < kGates; ++g) parameter_gradients(g);
    if (c_.in[kX].gradient == nullptr) return;
    for (size_t g = 0; g < kGates; ++g) x_.add_gradient(gates_[g], size_, weights(0, g), g == 0);
    x_.unpack_gradient();
  }

 private:
  enum Gate { kInput, kForget, kCandidate, kOutput, kGates };

  static Activation function(size_t gate) {
    return gate == kCandidate ? Activation::kTanh : Activation::kSigmoid;
  }
  size_t count(const Range& places) const { return places.size() * size_; }
  float* at(float* array, const Range& places) const { return array + places.first * size_; }
  MatrixView weights(size_t first_row, size_t gate, bool transposed = false) const {
    return {c_.in[kWeights].values + (first_row * kGates + gate) * size_, kGates * size_,
            transposed};
  }
  float* states() { return scratch_.take(places_ * size_); }

  void prepare_recurrent(bool transposed) {
    for (size_t g = 0; g < kGates; ++g) {
      recurrent_[g] = weights(inputs_, g, transposed);
      if (packing_.reuses_weights())
        recurrent_[g] = k_.pack(recurrent_[g], size_, size_, packed_[g]);
    }
  }

  void multiply(const Range& now, const float* a, const float* b, float* y) {
    k_.arithmetic(Arithmetic::kMultiply, Broadcast::same(count(now)), a, b, y);
  }
  void add_to(const Range& now, float* y, const float* x) {
    k_.arithmetic(Arithmetic::kAdd, Broadcast::same(count(now)), y, x, y);
  }

  // `now` has the places of some sequences in one step, and `next` those in the step after it.
  void step_forward(const Range& now, const Range& next, float* work) {
    for (size_t g = 0; g < kGates; ++g) {
      k_.matmul({now.size(),
                 size_,
                 size_,
                 {at(h_before_, now), size_},
                 recurrent_[g],
                 at(gates_[g], now),
                 size_,
                 true,
                 nullptr,
                 function(g)});
    }
    float* cell = at(cells_, now);
    multiply(now, at(gates_[kForget], now), at(c_before_, now), cell);
    multiply(now, at(gates_[kInput], now), at(gates_[kCandidate], now), work);
    add_to(now, cell, work);
    copy_all(c_, cell, at(c_before_, next), count(next));
    k_.activate(Activation::kTanh, cell, cell, count(now));
    multiply(now, at(gates_[kOutput], now), cell, at(h_, now));
    copy_all(c_, at(h_, now), at(h_before_, next), count(next));
  }

  // Turns each gate into its gradient before its function. The gradients of the states before the
  // step replace `h_` and `cells_`.
  void step_backward(const Range& now, const Range& next, float* work) {
    const auto gate = [&](Gate g) { return at(gates_[g], now); };
    const auto finish = [&](Gate g, const float* slope) {
      k_.activate_backward(function(g), gate(g), slope, gate(g), count(now));
    };
    float* dh = at(h_, now);
    float* cell = at(cells_, now);
    add_to(next, dh, at(h_, next));
    multiply(now, dh, cell, work);
    multiply(now, dh, gate(kOutput), dh);
    finish(kOutput, work);
    float* dc = cell;
    k_.activate_backward(Activation::kTanh, cell, dh, dc, count(now));
    add_to(next, dc, at(cells_, next));
    multiply(now, dc, gate(kCandidate), work);
    multiply(now, dc, gate(kInput), dh);
    finish(kInput, work);
    finish(kCandidate, dh);
    multiply(now, dc, at(c_before_, now), work);
    multiply(now, dc, gate(kForget), dc);
    finish(kForget, work);
    for (size_t g = 0; g < kGates; ++g) {
      k_.matmul(
          {now.size(), size_, size_, {at(gates_[g], now), size_}, recurrent_[g], dh, size_, g > 0});
    }
  }

  void parameter_gradients(size_t g) {
    const auto gradient_of = [&](size_t input) {
      return c_.in[input].gradient != nullptr ? c_.in[input].gradient + g * size_ : nullptr;
    };
    float* const gradient = gradient_of(kWeights);
    const size_t stride = kGates * size_;
    x_.parameter_gradients(gates_[g], size_, gradient, stride, gradient_of(kBias));
    if (gradient == nullptr) return;
    k_.matmul({size_,
               size_,
               places_,
               {h_before_, size_, true},
               {gates_[g], size_},
               gradient + inputs_ * stride,
               stride});
  }

  const Context& c_;
  TimePacking packing_;
  Kernels& k_ = c_.kernels;
  size_t places_ = packing_.places();
  size_t inputs_ = c_.in[kX].width;
  size_t size_ = c_.out.width;

  ScratchArrays scratch_{c_};
  RecurrentInput x_{c_, packing_, scratch_, size_};
  float* h_before_ = states();
  float* c_before_ = states();
  float* h_ = states();
  float* cells_ = states();  // tanh(c')
  float* work_ = states();
  std::array<float*, kGates> gates_{};
  // The part of each gate's weights that multiplies the state.
  std::array<float*, kGates> packed_{};
  std::array<MatrixView, kGates> recurrent_{};
};

}  // namespace

std::vector<Operator> lstm_operators() {
  return {
      {"lstm", Lstm::infer,
       [](const Context& c) {
         Lstm(c, {c, false}).forward();
       },
       [](const Context& c) {
         Lstm(c, {c, false}).backward();
       },
       [](const Context& c) { return Lstm(c, TimePacking::largest(c, false)).scratch_floats(); }}};
}

}  // namespace oarlock
