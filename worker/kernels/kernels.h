#pragma once

// What a back end provides. Operators are written once, against this interface.
//
// Arrays are row-major floats. Every kernel overwrites its outputs unless it says otherwise, and
// its bits depend on its arguments' values and sizes alone: not on addresses, and not on threads.
//
// Floats lie in the back end's own memory, which the host may be unable to touch. Integers lie in
// the host's memory, and must stay unchanged until the GraphRunner's pass has been carried out. The
// exception is Pooling::slots, which lie where the back end has indexed the step's ids.

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "common/core/ids.h"
#include "common/core/random.h"
#include "worker/kernels/broadcast.h"

namespace oarlock {

enum class Activation {
  kNone,
  kRelu,
  kSigmoid,
  kTanh,
  kExp,
  kLog,
  kSqrt,
  kGelu,
  kAbs,
  kLogSigmoid
};
// A comparison gives 1 or 0.
enum class Arithmetic { kAdd, kSubtract, kMultiply, kDivide, kGreater, kGreaterEqual, kEqual };

// Whether the function's slope is found from its input, because its output does not tell it.
inline bool slope_needs_input(Activation function) { return function >= Activation::kGelu; }

inline constexpr float kNormalPeak = 0.398942280F;  // The standard normal density at 0, for GELU.

// What matrix products round their operands to. Sums and all else are float32.
enum class Precision { kF32, kTf32, kBf16 };
inline constexpr std::array<std::string_view, 3> kPrecisionNames = {"f32", "tf32", "bf16"};

struct MatrixView {
  const float* data;
  size_t stride;  // Between stored rows.
  bool transposed = false;
  bool packed = false;  // It comes from Kernels::pack, and the rest means what that wants.
};

// c[m, n] = activation(a[m, k] b[k, n] + bias[n] + (accumulate ? c : 0))
struct MatMul {
  size_t m;
  size_t n;
  size_t k;
  MatrixView a;
  MatrixView b;
  float* c;
  size_t c_stride;
  bool accumulate = false;
  const float* bias = nullptr;
  Activation activation = Activation::kNone;
};

// `count` products whose operands lie these many floats apart.
struct Repeats {
  size_t count;
  size_t a_step;
  size_t b_step;
  size_t c_step;
};

inline constexpr uint32_t kNoRow = UINT32_MAX;

// `count` consecutive groups of items: cut at `starts`, or, without those, of `length` each.
struct Segments {
  size_t count = 0;
  const uint32_t* starts = nullptr;  // [count + 1]
  size_t length = 1;

  size_t first(size_t i) const { return starts != nullptr ? starts[i] : i * length; }
  size_t items() const { return first(count); }
};

// Item i of a pooling is row slots[i] (or i) of a [rows, dim] matrix, times weights[i] (or 1).
struct Pooling {
  Segments segments;
  size_t dim = 0;
  bool mean = false;  // An empty segment gives zeros either way.
  const uint32_t* slots = nullptr;
  const float* weights = nullptr;
};

// Sums for some rows of a [rows, dim] matrix. The others hold nothing, which is not the same as 0.
// A GPU uses only `values`, and counts each row's uses itself.
struct RowSums {
  float* values = nullptr;
  uint8_t* present = nullptr;   // [rows]
  uint32_t* touched = nullptr;  // The `count` present rows, with room for rows + 1.
  size_t count = 0;
};

// Element i of a mask comes from word i % 4 of stream.draw(major, minor + i / 4).
struct RandomDraws {
  const RandomStream* stream;
  uint64_t major;
  uint64_t minor;
};

// x is [outer, length, inner], and its middle axis is reduced.
struct Reduction {
  bool operator==(const Reduction&) const = default;

  size_t outer;
  size_t length;
  size_t inner;
};

// Some rows of one step of a GRU. `gates` is [rows, 2 size]: reset r, then update u, after their
// sigmoid. The backward kernels overwrite each half with the gradient before the sigmoid.
struct GruStep {
  size_t rows;
  size_t size;
  float* gates;
};

// Scaled dot-product attention within each sequence. q, k, v and y are [items, heads, dim].
struct Attention {
  Segments sequences;
  size_t heads;
  size_t dim;
  bool causal;  // An item attends only to itself and to those before it.
  const float* q;
  const float* k;
  const float* v;
  float* y;
  float* log_sums;  // [items, heads]: the logarithm of each softmax's denominator.
};

// The gradients of an Attention's arrays. That of y is given.
struct AttentionGradients {
  const float* y;
  float* q;
  float* k;
  float* v;
};

// y[rows, outputs] = activation(x[rows, inputs] weights + bias). A narrow x or y, and its gradient,
// hold bfloat16 in a layout of the back end's own, within the room of their floats.
struct DenseLayer {
  size_t rows;
  size_t inputs;
  size_t outputs;
  Activation activation;
  const float* x;
  const float* weights;
  const float* bias;  // Optional.
  float* y;
  bool narrow_x;
  bool narrow_y;
  float* scratch;  // It keeps its contents from the forward to the backward pass.
};

// The gradients of a DenseLayer's arrays. That of y is given, and the others may be null.
struct DenseGradients {
  const float* y;
  float* x;
  float* weights;
  float* bias;
};

// What a back end provides if it keeps the activations between dense layers in bfloat16.
class NarrowKernels {
 public:
  // Narrower rows stay floats, since their padding would not fit.
  static constexpr size_t kLeastWidth = 8;

  virtual ~NarrowKernels() = default;

  // Reads only the layer's sizes and flags.
  virtual size_t scratch_floats(const DenseLayer& layer) const = 0;
  virtual void dense(const DenseLayer& layer) = 0;
  virtual void dense_backward(const DenseLayer& layer, const DenseGradients& gradients) = 0;
  // y = x times the mask of Kernels::dropout_mask. Both are narrow.
  virtual void dropout(const RandomDraws& draws, double rate, const float* x, float* y, size_t rows,
                       size_t width) = 0;
};

// The arithmetic that operators call, on one kind of device. A back end or a scorer owns the
// kernels, and lends them to its GraphRunners. Each implementation says which threads may call it.
class Kernels {
 public:
  virtual ~Kernels() = default;

  // Whether the host may touch its floats. The default `allocate`, `place` and `read` need that.
  virtual bool works_in_host_memory() const { return true; }
  virtual std::shared_ptr<float> allocate(size_t floats);
  // Returns the host's `values` at an address where kernels can read them until the step ends.
  virtual const float* place(std::span<const float> values) { return values.data(); }
  virtual void read(const float* x, size_t count, float* host);

  virtual NarrowKernels* narrow() { return nullptr; }
  // Whether work on padding costs less than calls whose sizes change from step to step.
  virtual bool wants_steady_sizes() const { return false; }

  virtual void matmul(const MatMul& product) = 0;
  // For a [k, n] matrix that will be `b` of many products: a view that gives the same bits sooner.
  // It may use `packed_floats` of `room`, which must be aligned to a cache line.
  virtual size_t packed_floats(size_t /*k*/, size_t /*n*/) const { return 0; }
  virtual MatrixView pack(const MatrixView& b, size_t /*k*/, size_t /*n*/, float* /*room*/) {
    return b;
  }

  // How many independent series of kernels could now run side by side.
  virtual size_t free_threads() const { return 1; }
  // Calls series(0) ... series(count - 1), which may call kernels, in any order or at once.
  virtual void run_each(size_t count, const std::function<void(size_t)>& series) {
    for (size_t i = 0; i < count; ++i) series(i);
  }
  // Computes several products of one shape, with the result of running them one after another.
  virtual void matmul_each(const MatMul& first, const Repeats& repeats);

  virtual void fill(float value, float* y, size_t count) = 0;
  virtual void copy(const float* x, size_t x_stride, float* y, size_t y_stride, size_t rows,
                    size_t columns) = 0;
  // y = x * factor + shift. `y` may be `x`.
  virtual void affine(const float* x, float factor, float shift, float* y, size_t count) = 0;
  // `y` has the whole shape, and may be an operand that has it too.
  virtual void arithmetic(Arithmetic operation, const Broadcast& shape, const float* a,
                          const float* b, float* y) = 0;
  // The reverse of broadcasting operand b: sums `x`, which has the whole shape, down to b's.
  virtual void sum_to(const Broadcast& shape, const float* x, float* b) = 0;

  // Each of `count` matrices [rows, columns] becomes [columns, rows].
  virtual void transpose(const float* x, size_t count, size_t rows, size_t columns, float* y) = 0;
  // y[segments, dim] gets the maxima of each segment's items, or zeros if it is empty.
  virtual void maximum(const Segments& segments, size_t dim, const float* x, float* y) = 0;
  // The gradient goes to the first of equal maxima.
  virtual void maximum_backward(const Segments& segments, size_t dim, const float* x,
                                const float* y, const float* dy, float* dx) = 0;
  // Gives each row mean 0 and variance 1. `factors` [rows] gets 1 / sqrt(variance + epsilon).
  virtual void normalize(const float* x, size_t rows, size_t width, float epsilon, float* factors,
                         float* y) = 0;
  virtual void normalize_backward(const float* y, const float* factors, const float* dy,
                                  size_t rows, size_t width, float* dx) = 0;

  virtual void activate(Activation function, const float* x, float* y, size_t count) = 0;
  // The gradient of `activate`, computed from its output `y`, or from its input in that place if
  // `slope_needs_input`. `dx` may be `dy` or `y`.
  virtual void activate_backward(Activation function, const float* y, const float* dy, float* dx,
                                 size_t count) = 0;
  // Each element of `mask` is 0 with probability `rate`, and otherwise 1 / (1 - rate).
  virtual void dropout_mask(const RandomDraws& draws, double rate, float* mask, size_t count) = 0;

  // Row i of y is row rows[i] of x, or zeros for kNoRow.
  virtual void gather(const float* x, std::span<const uint32_t> rows, size_t width, float* y) = 0;
  // Sums or averages each segment's items into y[segments, dim], whose rows are `y_stride` apart.
  virtual void pool(const Pooling& pooling, const float* rows, float* y, size_t y_stride) = 0;
  // The gradient of `pool` for a pooling without slots. dx is [items, dim].
  virtual void pool_backward(const Pooling& pooling, const float* dy, float* dx) = 0;
  // The gradient of `pool` for a pooling with slots. Adds to `sums`, item by item in order.
  virtual void scatter(const Pooling& pooling, const float* dy, size_t dy_stride,
                       RowSums& sums) = 0;

  // y[segments] = the sum of <x_i, x_j> over a segment's pairs i < j. `sums` [segments, dim] gets
  // each segment's sum, which the backward pass needs.
  virtual void interact(const Segments& segments, size_t dim, const float* x, float* sums,
                        float* y) = 0;
  virtual void interact_backward(const Segments& segments, size_t dim, const float* x,
                                 const float* sums, const float* dy, float* dx) = 0;

  virtual void softmax(const float* x, size_t rows, size_t classes, float* y) = 0;
  virtual void softmax_backward(const float* y, const float* dy, size_t rows, size_t classes,
                                float* dx) = 0;
  // Cross-entropy for each row. Also gives the softmax, which the backward pass needs. Without
  // `labels`, each row's class is 0. The logits, the softmax and dx may be one array.
  virtual void softmax_loss(const float* logits, const Id* labels, size_t rows, size_t classes,
                            float* probabilities, float* loss) = 0;
  virtual void softmax_loss_backward(const float* probabilities, const Id* labels, const float* dy,
                                     size_t rows, size_t classes, float* dx) = 0;
  virtual void logistic_loss(const float* logits, const float* labels, float* loss,
                             size_t count) = 0;
  // Sets y[i, j] to minus infinity wherever rows[i] equals columns[j], and keeps the rest.
  virtual void mask_matches(std::span<const Id> rows, std::span<const Id> columns, float* y,
                            size_t y_stride) = 0;

  virtual void attend(const Attention& attention) = 0;
  virtual void attend_backward(const Attention& attention, const AttentionGradients& gradients) = 0;

  // y = r v + (accumulate ? y : 0)
  virtual void gru_reset(const GruStep& step, const float* v, bool accumulate, float* y) = 0;
  // dv = r dy + (accumulate ? dv : 0). `dv` may be `v`.
  virtual void gru_reset_backward(const GruStep& step, const float* v, const float* dy,
                                  bool accumulate, float* dv) = 0;
  // h = u before + (1 - u) candidate
  virtual void gru_blend(const GruStep& step, const float* before, const float* candidate,
                         float* h) = 0;
  // In place: `candidate` becomes its gradient before its tanh, and `dh` that of `before`.
  virtual void gru_blend_backward(const GruStep& step, const float* before, float* candidate,
                                  float* dh) = 0;
};

}  // namespace oarlock
