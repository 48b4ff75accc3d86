#pragma once

// One step of an optimizer, as servers and GPUs both carry it out.

#include <cstddef>
#include <span>

namespace oarlock {

enum class OptimizerType { kSgd, kAdagrad, kAdam, kFtrl };

// An optimizer that squares the gradient takes each of its elements as at most this large. A float
// sum of such squares stops growing before it can overflow.
inline constexpr float kLargestGradient = 0x1p51F;
// FTRL divides by the rate. Beyond this divisor a weight no longer moves.
inline constexpr float kLargestFtrlDivisor = 0x1p90F;

// An optimizer's constants for one step, rounded to float once.
struct Update {
  bool operator==(const Update&) const = default;
  Update for_bias() const {
    Update spared = *this;
    spared.weight_decay = 0;
    return spared;
  }

  OptimizerType type;
  float scale;  // Turns the summed gradient into the clipped mean.
  float rate;
  float weight_decay;
  float momentum;
  float first_share;   // Adam's 1 - beta1.
  float second_share;  // Adam's 1 - beta2.
  float epsilon;
  float l1;
  float beta;
};

// A whole model's dense parameters and optimizer state, kept on the device that computes with them.
// Their gradient never leaves it either. Arrays are laid out as by Layout.
//
// GpuBackend implements it, for a worker whose only shard is in the same process. That shard's
// Store holds a pointer to it, and calls it on the thread that the worker and the shard share.
class ResidentDense {
 public:
  virtual ~ResidentDense() = default;

  // Plane 0 is the weights.
  virtual void write(size_t plane, std::span<const float> values) = 0;
  virtual void read(size_t plane, std::span<float> values) = 0;

  // Each block's sum_of_squares, for the gradient that the device computed last.
  virtual std::span<const double> block_norms() const = 0;
  // Runs the optimizer on the gradient that the device computed last. Biases get
  // `update.for_bias()`.
  virtual void apply(const Update& update) = 0;
};

}  // namespace oarlock
