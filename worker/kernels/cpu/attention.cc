// Attention, one query at a time. Its weights are never stored: the backward pass finds them again
// from their logarithmic sums, so memory grows only with a sequence's length, not with its square.

#include <algorithm>
#include <cmath>

#include "common/core/buffer.h"
#include "worker/kernels/cpu/cpu_kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/attention.cc"
#include <hwy/foreach_target.h>
#include "worker/kernels/cpu/functions-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace oarlock::HWY_NAMESPACE {
namespace {

// One head's vectors, of the items that a query attends to.
struct Attended {
  size_t count;
  size_t stride;
  size_t dim;
};

// dots[j] = factor <x, rows[j]>
HWY_INLINE void dot_with_each(const float* x, const float* rows, Attended items, float factor,
                              float* dots) {
  for (size_t j = 0; j < items.count; ++j, rows += items.stride) {
    dots[j] = factor * sum_vectors(items.dim, [&](auto d, size_t c) HWY_ATTR {
                return hn::Mul(hn::LoadU(d, x + c), hn::LoadU(d, rows + c));
              });
  }
}

// y = the sum of factor weights[j] rows[j]
HWY_INLINE void mix(const float* weights, float factor, const float* rows, Attended items,
                    float* y) {
  for_each_vector(items.dim, [&](auto d, size_t c) HWY_ATTR {
    auto sum = hn::Zero(d);
    for (size_t j = 0; j < items.count; ++j)
      sum = hn::MulAdd(hn::Set(d, weights[j]), hn::LoadU(d, rows + j * items.stride + c), sum);
    hn::StoreU(hn::Mul(sum, hn::Set(d, factor)), d, y + c);
  });
}

// rows[j] += weights[j] x
HWY_INLINE void add_to_each(const float* weights, const float* x, Attended items, float* rows) {
  for_each_vector(items.dim, [&](auto d, size_t c) HWY_ATTR {
    const auto own = hn::LoadU(d, x + c);
    for (size_t j = 0; j < items.count; ++j) {
      float* to = rows + j * items.stride + c;
      hn::StoreU(hn::MulAdd(hn::Set(d, weights[j]), own, hn::LoadU(d, to)), d, to);
    }
  });
}

// x = exp(x - shift), in whole vectors: lists are short, and a tail would cost more than the rest.
HWY_INLINE void exponentiate(float* x, size_t count, float shift) {
  const hn::ScalableTag<float> d;
  std::fill_n(x + count, hn::Lanes(d), 0.0F);
  for (size_t j = 0; j < count; j += hn::Lanes(d))
    hn::StoreU(exp_of(d, hn::Sub(hn::LoadU(d, x + j), hn::Set(d, shift))), d, x + j);
}

// The floats that `exponentiate` may touch for a sequence. It belongs with the code for each
// instruction set, since a vector's length is known only there.
size_t room_for_weights(const Attention& a, size_t sequence) {
  const size_t items = a.sequences.first(sequence + 1) - a.sequences.first(sequence);
  return items + hn::Lanes(hn::ScalableTag<float>());
}

// Calls visit(the query's number among all items' heads, the first key's offset, the keys).
template <typename Visit>
HWY_INLINE void for_each_query(const Attention& a, size_t sequence, const Visit& visit) {
  const size_t first = a.sequences.first(sequence);
  const size_t end = a.sequences.first(sequence + 1);
  for (size_t i = first; i < end; ++i) {
    const Attended items{(a.causal ? i + 1 : end) - first, a.heads * a.dim, a.dim};
    for (size_t head = 0; head < a.heads; ++head)
      visit(i * a.heads + head, (first * a.heads + head) * a.dim, items);
  }
}

}  // namespace

void attend_in(const Attention a, size_t sequence, Buffer<float>& scratch) {
  scratch.resize(room_for_weights(a, sequence));
  float* const weights = scratch.data();
  const float scale = 1 / std::sqrt(static_cast<float>(a.dim));
  for_each_query(a, sequence, [&](size_t query, size_t keys, Attended items) HWY_ATTR {
    dot_with_each(a.q + query * a.dim, a.k + keys, items, scale, weights);
    const float most = largest_of(weights, items.count);
    exponentiate(weights, items.count, most);
    const float sum = sum_vectors(
        items.count, [&](auto d, size_t j) HWY_ATTR { return hn::LoadU(d, weights + j); });
    mix(weights, 1 / sum, a.v + keys, items, a.y + query * a.dim);
    a.log_sums[query] = most + std::log(sum);
  });
}

void attend_backward_in(const Attention a, const AttentionGradients g, size_t sequence,
                        Buffer<float>& scratch) {
  const size_t room = room_for_weights(a, sequence);
  scratch.resize(2 * room);
  float* const weights = scratch.data();
  float* const slopes = weights + room;
  const float scale = 1 / std::sqrt(static_cast<float>(a.dim));
  const size_t first = a.sequences.first(sequence) * a.heads * a.dim;
  const size_t end = a.sequences.first(sequence + 1) * a.heads * a.dim;
  std::fill(g.k + first, g.k + end, 0.0F);
  std::fill(g.v + first, g.v + end, 0.0F);
  for_each_query(a, sequence, [&](size_t query, size_t keys, Attended items) HWY_ATTR {
    const size_t at = query * a.dim;
    dot_with_each(a.q + at, a.k + keys, items, scale, weights);
    exponentiate(weights, items.count, a.log_sums[query]);
    float mean_slope = 0;
    dot_with_each(g.y + at, a.y + at, {1, 0, a.dim}, scale, &mean_slope);
    dot_with_each(g.y + at, a.v + keys, items, scale, slopes);
    for (size_t j = 0; j < items.count; ++j) slopes[j] = weights[j] * (slopes[j] - mean_slope);
    mix(slopes, 1, a.k + keys, items, g.q + at);
    add_to_each(slopes, a.q + at, items, g.k + keys);
    add_to_each(weights, g.y + at, items, g.v + keys);
  });
}

}  // namespace oarlock::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock {

HWY_EXPORT(attend_in);
HWY_EXPORT(attend_backward_in);

namespace {

// The floats that a sequence of the mean length has in one array.
size_t usual_floats(const Attention& a) {
  return a.sequences.count > 0 ? a.sequences.items() / a.sequences.count * a.heads * a.dim : 0;
}

}  // namespace

void CpuKernels::attend(const Attention& a) {
  split(a.sequences.count, usual_floats(a), [&](size_t first, size_t count) {
    thread_local Buffer<float> scratch;
    for (size_t s = first; s < first + count; ++s) HWY_DYNAMIC_DISPATCH(attend_in)(a, s, scratch);
  });
}

void CpuKernels::attend_backward(const Attention& a, const AttentionGradients& gradients) {
  split(a.sequences.count, usual_floats(a), [&](size_t first, size_t count) {
    thread_local Buffer<float> scratch;
    for (size_t s = first; s < first + count; ++s)
      HWY_DYNAMIC_DISPATCH(attend_backward_in)(a, gradients, s, scratch);
  });
}

}  // namespace oarlock
#endif
