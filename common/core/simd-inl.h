// Included once for each Highway target, after <hwy/highway.h>; hence the toggling guard.
#if defined(OARLOCK_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OARLOCK_SIMD_INL_H
#undef OARLOCK_SIMD_INL_H
#else
#define OARLOCK_SIMD_INL_H
#endif

#include <hwy/highway.h>

#include <cmath>
#include <cstddef>

HWY_BEFORE_NAMESPACE();
namespace oarlock::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Calls body(tag, i) over [0, count): whole vectors, then the rest as vectors of one lane.
// The tail runs the same body with the same instructions, so an element's bits never depend on
// where it falls. Unlike a masked store, that is also quick on AVX2 for rows of one value.
template <typename Body>
HWY_INLINE void for_each_vector(size_t count, const Body& body) {
  const hn::ScalableTag<float> whole;
  size_t i = 0;
  for (; i + hn::Lanes(whole) <= count; i += hn::Lanes(whole)) body(whole, i);
  for (; i < count; ++i) body(hn::CappedTag<float, 1>(), i);
}

// The sum of term(tag, i) over [0, count), in an order fixed by `count` and the target.
template <typename Term>
HWY_INLINE float sum_vectors(size_t count, const Term& term) {
  const hn::ScalableTag<float> whole;
  auto sums = hn::Zero(whole);
  size_t i = 0;
  for (; i + hn::Lanes(whole) <= count; i += hn::Lanes(whole)) sums = hn::Add(sums, term(whole, i));
  float sum = i == 0 ? 0 : hn::GetLane(hn::SumOfLanes(whole, sums));
  for (; i < count; ++i) sum += hn::GetLane(term(hn::CappedTag<float, 1>(), i));
  return sum;
}

// Rounds to the nearest bf16 value, with ties to even. NaN stays NaN.
template <class D, class V>
HWY_INLINE V rounded_to_bf16(D d, V x) {
  const hn::RebindToUnsigned<D> du;
  const auto bits = hn::BitCast(du, hn::IfThenElse(hn::Eq(x, x), x, hn::Set(d, NAN)));
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1));
  const auto raised = hn::Add(bits, hn::Add(odd, hn::Set(du, 0x7fff)));
  return hn::BitCast(d, hn::And(raised, hn::Set(du, 0xffff0000)));
}

HWY_INLINE void prefetch_floats(const float* values, size_t count) {
  constexpr size_t kLine = 16;
  constexpr size_t kMost = 8 * kLine;  // The hardware follows a longer row by itself.
  for (size_t i = 0; i < count && i < kMost; i += kLine) __builtin_prefetch(values + i);
}

}  // namespace oarlock::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
