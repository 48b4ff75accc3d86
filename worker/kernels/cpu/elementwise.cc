#include <algorithm>
#include <array>

#include "common/core/buffer.h"
#include "worker/kernels/cpu/cpu_kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/elementwise.cc"
#include <hwy/foreach_target.h>
#include "worker/kernels/cpu/functions-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace oarlock::HWY_NAMESPACE {
namespace {

// y[i] = function(tag, x[i])
template <typename Function>
HWY_INLINE void map(const float* x, float* y, size_t count, const Function& function) {
  for_each_vector(count, [&](auto d, size_t i)
                             HWY_ATTR { hn::StoreU(function(d, hn::LoadU(d, x + i)), d, y + i); });
}

// y[i] = function(tag, a[i], b[i]), where an operand of stride 0 repeats.
template <typename Function>
HWY_INLINE void zip(const float* a, size_t a_stride, const float* b, size_t b_stride, float* y,
                    size_t count, const Function& function) {
  for_each_vector(count, [&](auto d, size_t i) HWY_ATTR {
    const auto left = a_stride == 0 ? hn::Set(d, *a) : hn::LoadU(d, a + i);
    const auto right = b_stride == 0 ? hn::Set(d, *b) : hn::LoadU(d, b + i);
    hn::StoreU(function(d, left, right), d, y + i);
  });
}

template <class D, class Mask>
HWY_INLINE auto one_where(D d, Mask mask) {
  return hn::IfThenElseZero(mask, hn::Set(d, 1.0F));
}

}  // namespace

void affine(const float* x, float factor, float shift, float* y, size_t count) {
  map(x, y, count, [&](auto d, auto v) HWY_ATTR {
    return hn::MulAdd(v, hn::Set(d, factor), hn::Set(d, shift));
  });
}

void arithmetic(Arithmetic operation, const float* a, size_t a_stride, const float* b,
                size_t b_stride, float* y, size_t count) {
  const auto run = [&](const auto& function)
                       HWY_ATTR { zip(a, a_stride, b, b_stride, y, count, function); };
  switch (operation) {
    case Arithmetic::kAdd:
      return run([](auto, auto l, auto r) HWY_ATTR { return hn::Add(l, r); });
    case Arithmetic::kSubtract:
      return run([](auto, auto l, auto r) HWY_ATTR { return hn::Sub(l, r); });
    case Arithmetic::kMultiply:
      return run([](auto, auto l, auto r) HWY_ATTR { return hn::Mul(l, r); });
    case Arithmetic::kDivide:
      return run([](auto, auto l, auto r) HWY_ATTR { return hn::Div(l, r); });
    case Arithmetic::kGreater:
      return run([](auto d, auto l, auto r) HWY_ATTR { return one_where(d, hn::Gt(l, r)); });
    case Arithmetic::kGreaterEqual:
      return run([](auto d, auto l, auto r) HWY_ATTR { return one_where(d, hn::Ge(l, r)); });
    case Arithmetic::kEqual:
      return run([](auto d, auto l, auto r) HWY_ATTR { return one_where(d, hn::Eq(l, r)); });
  }
}

float sum(const float* x, size_t count) {
  return sum_vectors(count, [&](auto d, size_t i) HWY_ATTR { return hn::LoadU(d, x + i); });
}

// Adds each column's values in order. It takes a few rows at a time, to store its sums less often.
void sum_rows(const float* x, size_t stride, size_t rows, size_t columns, float* y) {
  constexpr size_t kRows = 8;
  for (size_t first = 0; first < rows; first += kRows) {
    const size_t end = std::min(rows, first + kRows);
    for_each_vector(columns, [&](auto d, size_t i) HWY_ATTR {
      auto total = hn::LoadU(d, y + i);
      for (size_t r = first; r < end; ++r) total = hn::Add(total, hn::LoadU(d, x + r * stride + i));
      hn::StoreU(total, d, y + i);
    });
  }
}

void activate(Activation function, const float* x, float* y, size_t count) {
  switch (function) {
    case Activation::kNone:
      if (x != y) std::copy_n(x, count, y);
      return;
    case Activation::kRelu:  // Highway's Max would lose NaN.
      return map(x, y, count, [](auto d, auto v) HWY_ATTR {
        return hn::IfThenZeroElse(hn::Lt(v, hn::Zero(d)), v);
      });
    case Activation::kSigmoid:
      return map(x, y, count, [](auto d, auto v) HWY_ATTR { return sigmoid_of(d, v); });
    case Activation::kTanh:
      return map(x, y, count, [](auto d, auto v) HWY_ATTR { return tanh_of(d, v); });
    case Activation::kExp:
      return map(x, y, count, [](auto d, auto v) HWY_ATTR { return unbounded_exp_of(d, v); });
    case Activation::kLog:
      return map(x, y, count, [](auto d, auto v) HWY_ATTR { return log_of(d, v); });
    case Activation::kSqrt:
      return map(x, y, count, [](auto, auto v) HWY_ATTR { return hn::Sqrt(v); });
    case Activation::kGelu:
      return map(x, y, count,
                 [](auto d, auto v) HWY_ATTR { return hn::Mul(v, normal_cdf_of(d, v)); });
    case Activation::kAbs:
      return map(x, y, count, [](auto, auto v) HWY_ATTR { return hn::Abs(v); });
    case Activation::kLogSigmoid:
      return map(x, y, count, [](auto d, auto v) HWY_ATTR {
        const auto rest = hn::Log1p(d, exp_of(d, hn::Neg(hn::Abs(v))));
        return keep_nan(d, v, hn::Sub(hn::Min(v, hn::Zero(d)), rest));
      });
  }
}

void activate_backward(Activation function, const float* y, const float* dy, float* dx,
                       size_t count) {
  switch (function) {
    case Activation::kNone:
      return activate(function, dy, dx, count);
    case Activation::kRelu:
      return zip(y, 1, dy, 1, dx, count, [](auto d, auto v, auto g) HWY_ATTR {
        return hn::IfThenElseZero(hn::Gt(v, hn::Zero(d)), g);
      });
    case Activation::kSigmoid:
      return zip(y, 1, dy, 1, dx, count,
                 [](auto, auto v, auto g) HWY_ATTR { return hn::Mul(g, hn::NegMulAdd(v, v, v)); });
    case Activation::kTanh:
      return zip(y, 1, dy, 1, dx, count, [](auto d, auto v, auto g) HWY_ATTR {
        return hn::Mul(g, hn::NegMulAdd(v, v, hn::Set(d, 1.0F)));
      });
    case Activation::kExp:
      return arithmetic(Arithmetic::kMultiply, y, 1, dy, 1, dx, count);
    case Activation::kLog:
      return zip(y, 1, dy, 1, dx, count, [](auto d, auto v, auto g) HWY_ATTR {
        return hn::Mul(g, unbounded_exp_of(d, hn::Neg(v)));
      });
    case Activation::kSqrt:
      return zip(y, 1, dy, 1, dx, count,
                 [](auto, auto v, auto g) HWY_ATTR { return hn::Div(g, hn::Add(v, v)); });
    case Activation::kGelu:
      return zip(y, 1, dy, 1, dx, count, [](auto d, auto v, auto g) HWY_ATTR {
        const auto bell = exp_of(d, hn::Mul(hn::Mul(v, v), hn::Set(d, -0.5F)));
        const auto density = hn::Mul(bell, hn::Set(d, kNormalPeak));
        return hn::Mul(g, hn::MulAdd(v, density, normal_cdf_of(d, v)));
      });
    case Activation::kAbs:
      return zip(y, 1, dy, 1, dx, count, [](auto d, auto v, auto g) HWY_ATTR {
        const auto zero = hn::Zero(d);
        return hn::IfThenElse(hn::Gt(v, zero), g, hn::IfThenElseZero(hn::Lt(v, zero), hn::Neg(g)));
      });
    case Activation::kLogSigmoid:
      return zip(y, 1, dy, 1, dx, count, [](auto d, auto v, auto g) HWY_ATTR {
        return hn::Mul(g, sigmoid_of(d, hn::Neg(v)));
      });
  }
}

// `threshold` is in units of 2^-24.
void words_to_mask(const uint32_t* words, int32_t threshold, float kept, float* mask,
                   size_t count) {
  for_each_vector(count, [&](auto d, size_t i) HWY_ATTR {
    const hn::RebindToUnsigned<decltype(d)> du;
    const hn::RebindToSigned<decltype(d)> di;
    const auto draw = hn::BitCast(di, hn::ShiftRight<8>(hn::LoadU(du, words + i)));
    const auto dropped = hn::RebindMask(d, hn::Lt(draw, hn::Set(di, threshold)));
    hn::StoreU(hn::IfThenZeroElse(dropped, hn::Set(d, kept)), d, mask + i);
  });
}

}  // namespace oarlock::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock {

HWY_EXPORT(affine);
HWY_EXPORT(arithmetic);
HWY_EXPORT(sum);
HWY_EXPORT(sum_rows);
HWY_EXPORT(activate);
HWY_EXPORT(activate_backward);
HWY_EXPORT(words_to_mask);

void finish_tile(const MatMul& tile) {
  if (tile.bias == nullptr && tile.activation == Activation::kNone) return;
  for (size_t i = 0; i < tile.m; ++i) {
    float* row = tile.c + i * tile.c_stride;
    if (tile.bias != nullptr) {
      HWY_DYNAMIC_DISPATCH(arithmetic)(Arithmetic::kAdd, row, 1, tile.bias, 1, row, tile.n);
    }
    HWY_DYNAMIC_DISPATCH(activate)(tile.activation, row, row, tile.n);
  }
}

void CpuKernels::fill(float value, float* y, size_t count) { std::fill_n(y, count, value); }

void CpuKernels::copy(const float* x, size_t x_stride, float* y, size_t y_stride, size_t rows,
                      size_t columns) {
  for (size_t i = 0; i < rows; ++i) std::copy_n(x + i * x_stride, columns, y + i * y_stride);
}

void CpuKernels::affine(const float* x, float factor, float shift, float* y, size_t count) {
  split(count, 1, [&](size_t i, size_t n) {
    HWY_DYNAMIC_DISPATCH(affine)(x + i, factor, shift, y + i, n);
  });
}

void CpuKernels::arithmetic(Arithmetic operation, const Broadcast& shape, const float* a,
                            const float* b, float* y) {
  const Broadcast::Axis& inner = shape.axes[0];
  const auto stretch = [&](size_t at, size_t a_at, size_t b_at, size_t count) {
    HWY_DYNAMIC_DISPATCH(arithmetic)
    (operation, a + a_at, inner.a_stride, b + b_at, inner.b_stride, y + at, count);
  };
  if (shape.rank == 1) {
    split(shape.count, 1,
          [&](size_t i, size_t n) { stretch(i, i * inner.a_stride, i * inner.b_stride, n); });
  } else {
    shape.for_each_stretch(
        [&](size_t at, size_t a_at, size_t b_at) { stretch(at, a_at, b_at, inner.size); });
  }
}

void CpuKernels::sum_to(const Broadcast& shape, const float* x, float* b) {
  const Broadcast::Axis& inner = shape.axes[0];
  std::fill_n(b, shape.b_count, 0.0F);
  if (shape.rank == 2 && inner.b_stride == 1 && shape.axes[1].b_stride == 0) {
    constexpr size_t kColumns = 128;
    return pool_.run(divide_up(inner.size, kColumns), [&](size_t part) {
      const size_t first = part * kColumns;
      HWY_DYNAMIC_DISPATCH(sum_rows)
      (x + first, inner.size, shape.axes[1].size, std::min(kColumns, inner.size - first),
       b + first);
    });
  }
  shape.for_each_stretch([&](size_t at, size_t /*a_at*/, size_t b_at) {
    if (inner.b_stride == 0) {
      b[b_at] += HWY_DYNAMIC_DISPATCH(sum)(x + at, inner.size);
    } else {
      HWY_DYNAMIC_DISPATCH(arithmetic)
      (Arithmetic::kAdd, b + b_at, 1, x + at, 1, b + b_at, inner.size);
    }
  });
}

void CpuKernels::activate(Activation function, const float* x, float* y, size_t count) {
  split(count, 1, [&](size_t i, size_t n) {
    HWY_DYNAMIC_DISPATCH(activate)(function, x + i, y + i, n);
  });
}

void CpuKernels::activate_backward(Activation function, const float* y, const float* dy, float* dx,
                                   size_t count) {
  split(count, 1, [&](size_t i, size_t n) {
    HWY_DYNAMIC_DISPATCH(activate_backward)(function, y + i, dy + i, dx + i, n);
  });
}

void CpuKernels::dropout_mask(const RandomDraws& draws, double rate, float* mask, size_t count) {
  const auto threshold = static_cast<int32_t>(rate * 0x1p24);
  const auto kept = static_cast<float>(1 / (1 - rate));
  split(count, 1, [&](size_t first, size_t size) {
    std::array<uint32_t, 1024> words;
    for (size_t i = first; i < first + size; i += words.size()) {
      const size_t n = std::min(words.size(), first + size - i);
      draws.stream->fill(draws.major, draws.minor + i / 4, words.data(), n);
      HWY_DYNAMIC_DISPATCH(words_to_mask)(words.data(), threshold, kept, mask + i, n);
    }
  });
}

}  // namespace oarlock
#endif
