#pragma once

// Element-wise kernels, fused: one thread takes element i through several links in turn.

// Random123's vector types would pull the host's intrinsics into device code.
#define R123_USE_SSE 0
#include <Random123/philox.h>

#include <array>
#include <cmath>

#include "worker/kernels/gpu/portable.h"
#include "worker/kernels/kernels.h"

namespace oarlock::gpu {

// Rows of `columns` elements that start `stride` apart. If `columns` is 0, one contiguous array.
struct Strided {
  bool operator==(const Strided&) const = default;
  OARLOCK_PORTABLE size_t offset(size_t i) const {
    return columns == 0 ? i : i / columns * stride + i % columns;
  }
  OARLOCK_PORTABLE float& operator[](size_t i) const { return data[offset(i)]; }

  Pointer<float> data;
  uint32_t columns = 0;
  uint32_t stride = 0;
};

// The random key and counter of a dropout mask (see RandomDraws). They change with each step, so
// they lie in the device's memory, and the command stays equal.
struct MaskDraws {
  uint64_t key;
  uint64_t major;
  uint64_t minor;
  uint32_t threshold;  // In units of 2^-24.
  float kept;
};

OARLOCK_PORTABLE inline float combined(Arithmetic operation, float a, float b) {
  if (operation == Arithmetic::kAdd) return a + b;
  if (operation == Arithmetic::kSubtract) return a - b;
  return operation == Arithmetic::kMultiply ? a * b : a / b;
}

OARLOCK_PORTABLE inline float activated(Activation function, float x) {
  switch (function) {
    case Activation::kNone:
      break;
    case Activation::kRelu:
      return x < 0 ? 0 : x;  // Keeps NaN.
    case Activation::kSigmoid:
      return 1 / (1 + expf(-x));
    case Activation::kTanh:
      return tanhf(x);
    case Activation::kExp:
      return expf(x);
    case Activation::kLog:
      return logf(x);
    case Activation::kSqrt:
      return sqrtf(x);
  }
  return x;
}

// The gradient before the function, from its output `y`.
OARLOCK_PORTABLE inline float slope(Activation function, float y, float dy) {
  switch (function) {
    case Activation::kNone:
      break;
    case Activation::kRelu:
      return y > 0 ? dy : 0;
    case Activation::kSigmoid:
      return dy * fmaf(-y, y, y);
    case Activation::kTanh:
      return dy * fmaf(-y, y, 1);
    case Activation::kExp:
      return dy * y;
    case Activation::kLog:
      return dy * expf(-y);
    case Activation::kSqrt:
      return dy / (y + y);
  }
  return dy;
}

OARLOCK_PORTABLE inline float mask_value(const MaskDraws& draws, size_t i) {
  const uint64_t minor = draws.minor + i / 4;
  const philox4x32_ctr_t counter{{static_cast<uint32_t>(minor), static_cast<uint32_t>(minor >> 32),
                                  static_cast<uint32_t>(draws.major),
                                  static_cast<uint32_t>(draws.major >> 32)}};
  const philox4x32_key_t key{
      {static_cast<uint32_t>(draws.key), static_cast<uint32_t>(draws.key >> 32)}};
  const philox4x32_ctr_t drawn = philox4x32(counter, key);
  // An index that is known only at run time would move the words out of the registers.
  const uint32_t word =
      i % 4 < 2 ? (i % 2 == 0 ? drawn.v[0] : drawn.v[1]) : (i % 2 == 0 ? drawn.v[2] : drawn.v[3]);
  return word >> 8 < draws.threshold ? 0 : draws.kept;
}

// One element-wise operation of a Chain.
struct Link {
  // Each kind lists its operands in order: those that it writes | those that it only reads.
  enum class Kind : uint8_t {
    kFill,              // y
    kAffine,            // y | x
    kArithmetic,        // y | a b
    kActivate,          // y | x
    kSlope,             // dx | y dy
    kMask,              // y
    kLogisticLoss,      // loss | logit label
    kGruReset,          // y | r v
    kGruBlend,          // h | u before candidate
    kGruResetBackward,  // r dv | v dy
    kGruBlendBackward,  // u candidate dh | before
  };

  bool operator==(const Link&) const = default;

  size_t written() const {
    return kind == Kind::kGruBlendBackward ? 3 : (kind == Kind::kGruResetBackward ? 2 : 1);
  }

  OARLOCK_PORTABLE void operator()(size_t i) const {
    const Strided& y = operands[0];
    const Strided& a = operands[1];
    const Strided& b = operands[2];
    const Strided& c = operands[3];
    switch (kind) {
      case Kind::kFill:
        y[i] = shift.value();
        break;
      case Kind::kAffine:
        y[i] = fmaf(a[i], factor.value(), shift.value());
        break;
      case Kind::kArithmetic:
        y[i] = combined(operation, a[i], b[i]);
        break;
      case Kind::kActivate:
        y[i] = activated(function, a[i]);
        break;
      case Kind::kSlope:
        y[i] = slope(function, a[i], b[i]);
        break;
      case Kind::kMask:
        y[i] = mask_value(draws[0], i);
        break;
      case Kind::kLogisticLoss:
        y[i] = fmaf(-a[i], b[i], fmaxf(a[i], 0)) + log1pf(expf(-fabsf(a[i])));
        break;
      case Kind::kGruReset:
        y[i] = fmaf(a[i], b[i], accumulate ? y[i] : 0);
        break;
      case Kind::kGruBlend:
        y[i] = fmaf(a[i], b[i], (1 - a[i]) * c[i]);
        break;
      case Kind::kGruResetBackward: {
        const float r = y[i];
        const float dy = c[i];
        y[i] = slope(Activation::kSigmoid, r, dy * b[i]);
        a[i] = fmaf(r, dy, accumulate ? a[i] : 0);
        break;
      }
      case Kind::kGruBlendBackward: {
        const float u = y[i];
        const float candidate = a[i];
        const float dh = b[i];
        y[i] = slope(Activation::kSigmoid, u, dh * (c[i] - candidate));
        a[i] = slope(Activation::kTanh, candidate, fmaf(-dh, u, dh));
        b[i] = dh * u;
        break;
      }
    }
  }

  Kind kind = Kind::kFill;
  std::array<Strided, 4> operands;
  Arithmetic operation = Arithmetic::kAdd;
  Activation function = Activation::kNone;
  bool accumulate = false;
  Scalar factor;
  Scalar shift;
  Pointer<const MaskDraws> draws;
};

struct Chain {
  bool operator==(const Chain&) const = default;
  OARLOCK_PORTABLE size_t threads() const { return count; }
  OARLOCK_PORTABLE void operator()(size_t i) const {
    for (uint32_t k = 0; k < length; ++k) links[k](i);
  }

  // Appends a link over `elements` elements. Returns false instead if the chain is full or has
  // another count, or if one thread would then depend on another.
  bool extend(const Link& link, size_t elements);

  size_t count = 0;
  uint32_t length = 0;
  std::array<Link, 6> links;
};

}  // namespace oarlock::gpu
