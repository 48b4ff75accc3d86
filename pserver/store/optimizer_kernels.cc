#include <algorithm>
#include <array>
#include <cmath>

#include "pserver/store/optimizer.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pserver/store/optimizer_kernels.cc"
#include <hwy/foreach_target.h>
#include "common/core/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace oarlock::HWY_NAMESPACE {
namespace {

// A rule maps the weights `w` and the mean gradient `g` to new weights, and updates its state,
// whose planes are `stride` apart.

template <class D, class V>
HWY_INLINE V decayed(D d, const Update& u, V w, V g) {
  return hn::MulAdd(hn::Set(d, u.weight_decay), w, g);
}

template <class D, class V>
HWY_INLINE V capped(D d, V g) {
  return hn::Min(hn::Max(g, hn::Set(d, -kLargestGradient)), hn::Set(d, kLargestGradient));
}

// Collects whether the vectors that it is shown are all finite, without a branch.
class FiniteCheck {
 public:
  using Tag = hn::ScalableTag<float>;

  template <class D, class V>
  HWY_INLINE void add(D d, V x) {
    // Zero times a value is NaN unless that is finite.
    float* sums = hn::MaxLanes(d) == 1 ? &tail_ : whole_;
    hn::StoreU(hn::MulAdd(hn::Zero(d), x, hn::LoadU(d, sums)), d, sums);
  }
  HWY_INLINE bool passed() const {
    return tail_ + hn::GetLane(hn::SumOfLanes(Tag(), hn::LoadU(Tag(), whole_))) == 0;
  }

 private:
  float whole_[hn::MaxLanes(Tag())] = {};
  float tail_ = 0;
};

struct Sgd {
  static constexpr size_t kPlanes = 1;
  template <class D, class V>
  static HWY_INLINE V apply(D d, const Update& u, V w, V g, float* /*state*/, size_t /*stride*/) {
    return hn::NegMulAdd(hn::Set(d, u.rate), decayed(d, u, w, g), w);
  }
};

struct Momentum {
  static constexpr size_t kPlanes = 2;
  template <class D, class V>
  static HWY_INLINE V apply(D d, const Update& u, V w, V g, float* state, size_t /*stride*/) {
    const V velocity = hn::MulAdd(hn::Set(d, u.momentum), hn::LoadU(d, state), decayed(d, u, w, g));
    hn::StoreU(velocity, d, state);
    return hn::NegMulAdd(hn::Set(d, u.rate), velocity, w);
  }
};

template <class D, class V>
HWY_INLINE V adaptive_step(D d, const Update& u, V w, V direction, V squares) {
  const V divisor = hn::Add(hn::Sqrt(squares), hn::Set(d, u.epsilon));
  return hn::NegMulAdd(hn::Set(d, u.rate), hn::Div(direction, divisor), w);
}

struct Adagrad {
  static constexpr size_t kPlanes = 2;
  template <class D, class V>
  static HWY_INLINE V apply(D d, const Update& u, V w, V g, float* state, size_t /*stride*/) {
    g = capped(d, decayed(d, u, w, g));
    const V squares = hn::MulAdd(g, g, hn::LoadU(d, state));
    hn::StoreU(squares, d, state);
    return adaptive_step(d, u, w, g, squares);
  }
};

struct Adam {
  static constexpr size_t kPlanes = 3;
  template <class D, class V>
  static HWY_INLINE V apply(D d, const Update& u, V w, V g, float* state, size_t stride) {
    g = capped(d, decayed(d, u, w, g));
    V mean = hn::LoadU(d, state);
    V squares = hn::LoadU(d, state + stride);
    mean = hn::MulAdd(hn::Set(d, u.first_share), hn::Sub(g, mean), mean);
    squares = hn::MulAdd(hn::Set(d, u.second_share), hn::MulSub(g, g, squares), squares);
    hn::StoreU(mean, d, state);
    hn::StoreU(squares, d, state + stride);
    return adaptive_step(d, u, hn::Mul(w, hn::Set(d, u.kept)), mean, squares);
  }
};

// FTRL-Proximal. The state is z, then the sum of squared gradients.
//
// The paper derives each weight from z and the rate, and so loses a weight that came from elsewhere
// or from another rate. This derives z from the weight instead, which is the same while the rate is
// constant and the weights began at 0. The stored z is needed only where l1 holds a weight at 0.
struct Ftrl {
  static constexpr size_t kPlanes = 3;
  template <class D, class V>
  static HWY_INLINE V apply(D d, const Update& u, V w, V g, float* state, size_t stride) {
    g = capped(d, g);
    const V l1 = hn::Set(d, u.l1);
    const V squares = hn::MulAdd(g, g, hn::LoadU(d, state + stride));
    const V unbounded =
        hn::Add(hn::Div(hn::Add(hn::Set(d, u.beta), hn::Sqrt(squares)), hn::Set(d, u.rate)),
                hn::Set(d, u.weight_decay));
    const V divisor = hn::Min(unbounded, hn::Set(d, kLargestFtrlDivisor));
    const V stored = hn::LoadU(d, state);
    const V at_zero = hn::IfThenElseZero(hn::Le(hn::Abs(stored), l1), stored);
    const V implied = hn::Neg(hn::MulAdd(w, divisor, hn::CopySign(l1, w)));
    const V z = hn::Add(hn::IfThenElse(hn::Eq(w, hn::Zero(d)), at_zero, implied), g);
    hn::StoreU(z, d, state);
    hn::StoreU(squares, d, state + stride);
    const V moved = hn::Div(hn::Sub(hn::CopySign(l1, z), z), divisor);
    return hn::IfThenZeroElse(hn::Le(hn::Abs(z), l1), moved);
  }
};

template <class Rule>
HWY_INLINE void apply_rule(const Update& u, const float* gradient, float* weights, float* state,
                           size_t stride, size_t count, FiniteCheck& check) {
  for_each_vector(count, [&](auto d, size_t i) HWY_ATTR {
    const auto g = hn::Mul(hn::LoadU(d, gradient + i), hn::Set(d, u.scale));
    float* own_state = Rule::kPlanes > 1 ? state + i : nullptr;
    const auto w = Rule::apply(d, u, hn::LoadU(d, weights + i), g, own_state, stride);
    hn::StoreU(w, d, weights + i);
    check.add(d, w);
  });
}

// The sum of term(tag, i) over [0, count), in the order of kRowSumLanes on any processor.
template <typename Term>
HWY_INLINE float sum_of_row(size_t count, const Term& term) {
  const hn::CappedTag<float, kRowSumLanes> d;
  std::array<float, kRowSumLanes> sums{};
  size_t i = 0;
  for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) {
    float* part = &sums[i % kRowSumLanes];
    hn::StoreU(hn::Add(hn::LoadU(d, part), term(d, i)), d, part);
  }
  for (; i < count; ++i) sums[i % kRowSumLanes] += hn::GetLane(term(hn::CappedTag<float, 1>(), i));
  return ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]));
}

constexpr size_t kAhead = 24;  // How many rows before its update a row is fetched.

// Rows of one value are copied side by side, a group at a time, so that they fill whole vectors.
template <class Rule>
HWY_INLINE void apply_to_single_values(const Update& u, const float* gradient, float* const* rows,
                                       size_t count, FiniteCheck& check) {
  constexpr size_t kGroup = 64;
  std::array<float, Rule::kPlanes * kGroup> planes;
  for (size_t first = 0; first < count; first += kGroup) {
    const size_t size = std::min(kGroup, count - first);
    for (size_t i = 0; i < size; ++i) {
      __builtin_prefetch(rows[std::min(first + i + kGroup, count - 1)]);
#pragma GCC unroll 3
      for (size_t p = 0; p < Rule::kPlanes; ++p) planes[p * kGroup + i] = rows[first + i][p];
    }
    apply_rule<Rule>(u, gradient + first, planes.data(), planes.data() + kGroup, kGroup, size,
                     check);
    for (size_t i = 0; i < size; ++i) {
#pragma GCC unroll 3
      for (size_t p = 0; p < Rule::kPlanes; ++p) rows[first + i][p] = planes[p * kGroup + i];
    }
  }
}

template <class Body>
HWY_INLINE void with_rule(const Update& u, const Body& body) {
  switch (u.type) {
    case OptimizerType::kSgd:
      return u.momentum == 0 ? body(Sgd()) : body(Momentum());
    case OptimizerType::kAdagrad:
      return body(Adagrad());
    case OptimizerType::kAdam:
      return body(Adam());
    case OptimizerType::kFtrl:
      // FTRL divides by the rate, which a schedule may bring to zero.
      if (u.rate > 0) body(Ftrl());
  }
}

}  // namespace

// The kernels take the constants by value: a local copy cannot alias the floats that they write.

bool update_dense(const Update u, const float* gradient, float* weights, float* state,
                  size_t stride, size_t count) {
  FiniteCheck check;
  with_rule(u, [&](auto rule) HWY_ATTR {
    apply_rule<decltype(rule)>(u, gradient, weights, state, stride, count, check);
  });
  return check.passed();
}

bool update_rows(const Update u, const float* gradient, float* const* rows, size_t count,
                 size_t dim) {
  FiniteCheck check;
  with_rule(u, [&](auto rule) HWY_ATTR {
    using Rule = decltype(rule);
    if (dim == 1) return apply_to_single_values<Rule>(u, gradient, rows, count, check);
    for (size_t r = 0; r < count; ++r) {
      if (r + kAhead < count) prefetch_floats(rows[r + kAhead], Rule::kPlanes * dim);
      apply_rule<Rule>(u, gradient + r * dim, rows[r], rows[r] + dim, dim, dim, check);
    }
  });
  return check.passed();
}

bool update_rows_rowwise(const Update u, const float* gradient, float* const* rows, size_t count,
                         size_t dim) {
  FiniteCheck check;
  for (size_t r = 0; r < count; ++r, gradient += dim) {
    if (r + kAhead < count) prefetch_floats(rows[r + kAhead], dim + 1);
    float* row = rows[r];
    const auto mean = [&](auto d, size_t i) HWY_ATTR {
      const auto g = hn::Mul(hn::LoadU(d, gradient + i), hn::Set(d, u.scale));
      return capped(d, decayed(d, u, hn::LoadU(d, row + i), g));
    };
    const auto square = [&](auto d, size_t i) HWY_ATTR { return hn::Mul(mean(d, i), mean(d, i)); };
    row[dim] += sum_of_row(dim, square) / static_cast<float>(dim);
    const float rate = u.rate / (std::sqrt(row[dim]) + u.epsilon);
    for_each_vector(dim, [&](auto d, size_t i) HWY_ATTR {
      const auto w = hn::NegMulAdd(hn::Set(d, rate), mean(d, i), hn::LoadU(d, row + i));
      hn::StoreU(w, d, row + i);
      check.add(d, w);
    });
  }
  return check.passed();
}

}  // namespace oarlock::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock {

HWY_EXPORT(update_dense);
HWY_EXPORT(update_rows);
HWY_EXPORT(update_rows_rowwise);

bool update_dense(const Update& update, const float* gradient, float* weights, float* state,
                  size_t plane_stride, size_t count) {
  return HWY_DYNAMIC_DISPATCH(update_dense)(update, gradient, weights, state, plane_stride, count);
}

bool update_rows(const Update& update, const float* gradient, std::span<float* const> rows,
                 size_t dim) {
  return HWY_DYNAMIC_DISPATCH(update_rows)(update, gradient, rows.data(), rows.size(), dim);
}

bool update_rows_rowwise(const Update& update, const float* gradient, std::span<float* const> rows,
                         size_t dim) {
  return HWY_DYNAMIC_DISPATCH(update_rows_rowwise)(update, gradient, rows.data(), rows.size(), dim);
}

}  // namespace oarlock
#endif
