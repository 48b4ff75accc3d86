#include "worker/kernels/cpu/cpu_kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/gru.cc"
#include <hwy/foreach_target.h>
#include "common/core/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace oarlock::HWY_NAMESPACE {
namespace {

enum Half { kReset, kUpdate };

// Calls body(tag, pointer to that gate's values, index into a [rows, size] array).
template <typename Body>
HWY_INLINE void for_each_gate(const GruStep& step, Half half, const Body& body) {
  const size_t size = step.size;
  for (size_t row = 0; row < step.rows; ++row) {
    float* gate = step.gates + (2 * row + half) * size;
    for_each_vector(size, [&](auto d, size_t k) HWY_ATTR { body(d, gate + k, row * size + k); });
  }
}

template <class V>
HWY_INLINE V sigmoid_slope(V y) {
  return hn::NegMulAdd(y, y, y);
}

}  // namespace

void gru_reset(const GruStep& step, const float* v, bool accumulate, float* y) {
  for_each_gate(step, kReset, [&](auto d, const float* gate, size_t i) HWY_ATTR {
    const auto base = accumulate ? hn::LoadU(d, y + i) : hn::Zero(d);
    hn::StoreU(hn::MulAdd(hn::LoadU(d, gate), hn::LoadU(d, v + i), base), d, y + i);
  });
}

void gru_reset_backward(const GruStep& step, const float* v, const float* dy, bool accumulate,
                        float* dv) {
  for_each_gate(step, kReset, [&](auto d, float* gate, size_t i) HWY_ATTR {
    const auto r = hn::LoadU(d, gate);
    const auto g = hn::LoadU(d, dy + i);
    hn::StoreU(hn::Mul(hn::Mul(g, hn::LoadU(d, v + i)), sigmoid_slope(r)), d, gate);
    hn::StoreU(hn::MulAdd(r, g, accumulate ? hn::LoadU(d, dv + i) : hn::Zero(d)), d, dv + i);
  });
}

void gru_blend(const GruStep& step, const float* before, const float* candidate, float* h) {
  for_each_gate(step, kUpdate, [&](auto d, const float* gate, size_t i) HWY_ATTR {
    const auto u = hn::LoadU(d, gate);
    const auto fresh = hn::Mul(hn::Sub(hn::Set(d, 1.0F), u), hn::LoadU(d, candidate + i));
    hn::StoreU(hn::MulAdd(u, hn::LoadU(d, before + i), fresh), d, h + i);
  });
}

void gru_blend_backward(const GruStep& step, const float* before, float* candidate, float* dh) {
  for_each_gate(step, kUpdate, [&](auto d, float* gate, size_t i) HWY_ATTR {
    const auto u = hn::LoadU(d, gate);
    const auto c = hn::LoadU(d, candidate + i);
    const auto g = hn::LoadU(d, dh + i);
    const auto gap = hn::Sub(hn::LoadU(d, before + i), c);
    hn::StoreU(hn::Mul(hn::Mul(g, gap), sigmoid_slope(u)), d, gate);
    hn::StoreU(hn::Mul(hn::NegMulAdd(g, u, g), hn::NegMulAdd(c, c, hn::Set(d, 1.0F))), d,
               candidate + i);
    hn::StoreU(hn::Mul(g, u), d, dh + i);
  });
}

}  // namespace oarlock::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock {

HWY_EXPORT(gru_reset);
HWY_EXPORT(gru_reset_backward);
HWY_EXPORT(gru_blend);
HWY_EXPORT(gru_blend_backward);

void CpuKernels::gru_reset(const GruStep& step, const float* v, bool accumulate, float* y) {
  HWY_DYNAMIC_DISPATCH(gru_reset)(step, v, accumulate, y);
}

void CpuKernels::gru_reset_backward(const GruStep& step, const float* v, const float* dy,
                                    bool accumulate, float* dv) {
  HWY_DYNAMIC_DISPATCH(gru_reset_backward)(step, v, dy, accumulate, dv);
}

void CpuKernels::gru_blend(const GruStep& step, const float* before, const float* candidate,
                           float* h) {
  HWY_DYNAMIC_DISPATCH(gru_blend)(step, before, candidate, h);
}

void CpuKernels::gru_blend_backward(const GruStep& step, const float* before, float* candidate,
                                    float* dh) {
  HWY_DYNAMIC_DISPATCH(gru_blend_backward)(step, before, candidate, dh);
}

}  // namespace oarlock
#endif
