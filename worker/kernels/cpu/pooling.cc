#include <algorithm>
#include <type_traits>

#include "worker/kernels/cpu/cpu_kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/kernels/cpu/pooling.cc"
#include <hwy/foreach_target.h>
#include "common/core/simd-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace oarlock::HWY_NAMESPACE {
namespace {

// What multiplies item `i` of a segment of `size` items.
HWY_INLINE float factor_of(const Pooling& p, size_t i, size_t size) {
  const float weight = p.weights != nullptr ? p.weights[i] : 1;
  return p.mean ? weight / static_cast<float>(size) : weight;
}

// Calls body(dim), with a constant for the commonest widths, whose loops then unroll.
template <typename Body>
HWY_INLINE void with_dim(size_t dim, const Body& body) {
  if (dim == 1) return body(std::integral_constant<size_t, 1>());
  if (dim == 16) return body(std::integral_constant<size_t, 16>());
  body(dim);
}

// Rows are used in no order, and the products in between have emptied the cache of them. This
// stays some way ahead of a loop over `slots`.
struct RowFetcher {
  HWY_INLINE void reach(size_t i, size_t dim) {
    constexpr size_t kAhead = 24;
    for (; next < count && next < i + kAhead; ++next)
      prefetch_floats(rows + slots[next] * dim, dim);
  }

  const float* rows;
  const uint32_t* slots;
  size_t count;
  size_t next = 0;
};

// Adds term(tag, k) to a row of `sums`, or starts the row with it. Which of the two is a coin
// toss, so it is chosen by mask rather than by branch.
template <typename Term>
HWY_INLINE void add_to_row(RowSums& sums, uint32_t row, size_t dim, const Term& term) {
  const size_t present = sums.present[row];
  sums.present[row] = 1;
  sums.touched[sums.count] = row;
  sums.count += 1 - present;
  float* values = sums.values + row * dim;
  for_each_vector(dim, [&](auto d, size_t k) HWY_ATTR {
    const auto x = term(d, k);
    const auto sum = hn::Add(hn::LoadU(d, values + k), x);
    hn::StoreU(hn::IfThenElse(hn::FirstN(d, present * hn::Lanes(d)), sum, x), d, values + k);
  });
}

}  // namespace

// These take their descriptions by value: a local copy cannot alias what they write.

void pool(const Pooling p, const float* rows, float* y, size_t y_stride) {
  with_dim(p.dim, [&](auto dim) HWY_ATTR {
    RowFetcher fetcher{rows, p.slots, p.slots != nullptr ? p.segments.items() : 0};
    for (size_t s = 0; s < p.segments.count; ++s) {
      const size_t first = p.segments.first(s);
      const size_t end = p.segments.first(s + 1);
      fetcher.reach(end, dim);
      for_each_vector(dim, [&](auto d, size_t k) HWY_ATTR {
        auto sum = hn::Zero(d);
        for (size_t i = first; i < end; ++i) {
          const float* row = rows + (p.slots != nullptr ? p.slots[i] : i) * dim;
          sum = hn::MulAdd(hn::LoadU(d, row + k), hn::Set(d, factor_of(p, i, end - first)), sum);
        }
        hn::StoreU(sum, d, y + s * y_stride + k);
      });
    }
  });
}

void pool_backward(const Pooling p, const float* dy, float* dx) {
  for (size_t s = 0; s < p.segments.count; ++s) {
    const size_t first = p.segments.first(s);
    const size_t end = p.segments.first(s + 1);
    for (size_t i = first; i < end; ++i) {
      const float factor = factor_of(p, i, end - first);
      for_each_vector(p.dim, [&](auto d, size_t k) HWY_ATTR {
        const auto g = hn::LoadU(d, dy + s * p.dim + k);
        hn::StoreU(hn::Mul(g, hn::Set(d, factor)), d, dx + i * p.dim + k);
      });
    }
  }
}

size_t scatter(const Pooling p, const float* dy, size_t dy_stride, RowSums sums) {
  with_dim(p.dim, [&](auto dim) HWY_ATTR {
    RowFetcher fetcher{sums.values, p.slots, p.segments.items()};
    for (size_t s = 0; s < p.segments.count; ++s) {
      const size_t first = p.segments.first(s);
      const size_t end = p.segments.first(s + 1);
      for (size_t i = first; i < end; ++i) {
        fetcher.reach(i, dim);
        const float factor = factor_of(p, i, end - first);
        add_to_row(sums, p.slots[i], dim, [&](auto d, size_t k) HWY_ATTR {
          return hn::Mul(hn::LoadU(d, dy + s * dy_stride + k), hn::Set(d, factor));
        });
      }
    }
  });
  return sums.count;
}

size_t add_row_sums(RowSums into, const RowSums from, size_t width) {
  with_dim(width, [&](auto dim) HWY_ATTR {
    RowFetcher sources{from.values, from.touched, from.count};
    RowFetcher targets{into.values, from.touched, from.count};
    for (size_t i = 0; i < from.count; ++i) {
      sources.reach(i, dim);
      targets.reach(i, dim);
      const float* row = from.values + from.touched[i] * dim;
      add_to_row(into, from.touched[i], dim,
                 [&](auto d, size_t k) HWY_ATTR { return hn::LoadU(d, row + k); });
    }
  });
  return into.count;
}

void interact(const Segments segments, size_t dim, const float* x, float* sums, float* y) {
  for (size_t s = 0; s < segments.count; ++s) {
    // Each item times the sum of those before it. Unlike the square of the sum less the sum of
    // squares, this cancels nothing.
    y[s] = sum_vectors(dim, [&](auto d, size_t k) HWY_ATTR {
      auto sum = hn::Zero(d);
      auto pairs = hn::Zero(d);
      for (size_t i = segments.first(s); i < segments.first(s + 1); ++i) {
        const auto item = hn::LoadU(d, x + i * dim + k);
        pairs = hn::MulAdd(item, sum, pairs);
        sum = hn::Add(sum, item);
      }
      hn::StoreU(sum, d, sums + s * dim + k);
      return pairs;
    });
  }
}

void interact_backward(const Segments segments, size_t dim, const float* x, const float* sums,
                       const float* dy, float* dx) {
  for (size_t s = 0; s < segments.count; ++s) {
    for_each_vector(dim, [&](auto d, size_t k) HWY_ATTR {
      const auto sum = hn::LoadU(d, sums + s * dim + k);
      const auto g = hn::Set(d, dy[s]);
      for (size_t i = segments.first(s); i < segments.first(s + 1); ++i) {
        hn::StoreU(hn::Mul(hn::Sub(sum, hn::LoadU(d, x + i * dim + k)), g), d, dx + i * dim + k);
      }
    });
  }
}

}  // namespace oarlock::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock {

HWY_EXPORT(pool);
HWY_EXPORT(pool_backward);
HWY_EXPORT(scatter);
HWY_EXPORT(add_row_sums);
HWY_EXPORT(interact);
HWY_EXPORT(interact_backward);

void CpuKernels::gather(const float* x, std::span<const uint32_t> rows, size_t width, float* y) {
  for (const uint32_t row : rows) {
    y = row == kNoRow ? std::fill_n(y, width, 0.0F) : std::copy_n(x + row * width, width, y);
  }
}

void CpuKernels::pool(const Pooling& pooling, const float* rows, float* y, size_t y_stride) {
  HWY_DYNAMIC_DISPATCH(pool)(pooling, rows, y, y_stride);
}

void CpuKernels::pool_backward(const Pooling& pooling, const float* dy, float* dx) {
  HWY_DYNAMIC_DISPATCH(pool_backward)(pooling, dy, dx);
}

void CpuKernels::scatter(const Pooling& pooling, const float* dy, size_t dy_stride, RowSums& sums) {
  sums.count = HWY_DYNAMIC_DISPATCH(scatter)(pooling, dy, dy_stride, sums);
}

void add_row_sums(RowSums& into, const RowSums& from, size_t dim) {
  into.count = HWY_DYNAMIC_DISPATCH(add_row_sums)(into, from, dim);
}

void CpuKernels::interact(const Segments& segments, size_t dim, const float* x, float* sums,
                          float* y) {
  HWY_DYNAMIC_DISPATCH(interact)(segments, dim, x, sums, y);
}

void CpuKernels::interact_backward(const Segments& segments, size_t dim, const float* x,
                                   const float* sums, const float* dy, float* dx) {
  HWY_DYNAMIC_DISPATCH(interact_backward)(segments, dim, x, sums, dy, dx);
}

}  // namespace oarlock
#endif
