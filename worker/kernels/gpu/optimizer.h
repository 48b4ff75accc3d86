#pragma once

// The server's arithmetic on dense parameters, for those that stay on the device. Each operation is
// exactly rounded and in the server's order, so that a job has the same bits wherever they are
// kept.

#include <cmath>

#include "common/core/update.h"
#include "worker/kernels/gpu/portable.h"

namespace oarlock::gpu {

// Each block's sum of squares, with the bits of `sum_of_squares` in common/core/vector_math.h.
struct BlockNorms {
  struct Extent {
    uint32_t offset;
    uint32_t size;
  };

  bool operator==(const BlockNorms&) const = default;
  OARLOCK_PORTABLE size_t teams() const { return count; }
  template <typename Team>
  OARLOCK_PORTABLE void operator()(size_t b, const Team& team) const {
    const Extent block = blocks[b];
    const auto square = [&](size_t k) {
      const double value = x[block.offset + k];
      return value * value;
    };
    const double sum = team.fold(block.size, 0.0, square, Add());
    team.each(1, [&](size_t) { norms[b] = sum; });
  }

  size_t count;
  Pointer<const Extent> blocks;
  Pointer<const float> x;
  Pointer<double> norms;
};

// One optimizer step, with the bits of `update_dense` in pserver/store/optimizer.h. `planes` is
// [planes, stride]: the weights, then the optimizer's state.
struct Optimize {
  bool operator==(const Optimize&) const = default;
  OARLOCK_PORTABLE size_t threads() const { return count; }
  OARLOCK_PORTABLE void operator()(size_t i) const {
    planes[i] = moved(planes[i], gradient[i] * u.scale, stride + i, 2 * stride + i);
  }

  OARLOCK_PORTABLE float moved(float w, float g, size_t first, size_t second) const {
    if (u.type == OptimizerType::kFtrl) return u.rate > 0 ? ftrl(w, capped(g), first, second) : w;
    g = fmaf(u.weight_decay, w, g);
    if (u.type != OptimizerType::kSgd) g = capped(g);
    if (u.type == OptimizerType::kAdagrad) {
      g /= sqrtf(planes[first] = fmaf(g, g, planes[first])) + u.epsilon;
    } else if (u.type == OptimizerType::kAdam) {
      const float mean = planes[first];
      const float squares = planes[second];
      const float new_squares = planes[second] =
          fmaf(u.second_share, fmaf(g, g, -squares), squares);
      g = (planes[first] = fmaf(u.first_share, g - mean, mean)) / (sqrtf(new_squares) + u.epsilon);
    } else if (u.momentum != 0) {
      g = planes[first] = fmaf(u.momentum, planes[first], g);
    }
    return fmaf(-u.rate, g, w);
  }

  OARLOCK_PORTABLE float ftrl(float w, float g, size_t first, size_t second) const {
    const float root = sqrtf(planes[second] = fmaf(g, g, planes[second]));
    const float divisor = fminf((u.beta + root) / u.rate + u.weight_decay, kLargestFtrlDivisor);
    const float at_zero = fabsf(planes[first]) <= u.l1 ? planes[first] : 0;
    const float z = planes[first] = (w == 0 ? at_zero : -fmaf(w, divisor, copysignf(u.l1, w))) + g;
    return fabsf(z) <= u.l1 ? 0 : (copysignf(u.l1, z) - z) / divisor;
  }

  OARLOCK_PORTABLE static float capped(float g) {
    return fminf(fmaxf(g, -kLargestGradient), kLargestGradient);
  }

  Update u;
  size_t count;
  size_t stride;
  Pointer<const float> gradient;
  Pointer<float> planes;
};

}  // namespace oarlock::gpu
