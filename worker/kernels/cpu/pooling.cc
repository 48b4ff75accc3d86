#include <algorithm>
#include <array>
#include <numeric>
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

constexpr size_t kAhead = 24;

// Prefetches rows, kAhead items ahead of a loop over `slots`. Rows are used in no order, and the
// matrix products since their last use have pushed them out of the cache.
struct RowFetcher {
  HWY_INLINE void reach(size_t i, size_t dim) {
    if (dim == 1) return;  // Rows of one float all fit in the cache.
    for (; next < count && next < i + kAhead; ++next)
      prefetch_floats(rows + slots[next] * dim, dim);
  }

  const float* rows;
  const uint32_t* slots;
  size_t count;
  size_t next = 0;
};

// Adds term(tag, k) to a row of `sums`, or starts the row with it if it is absent. A branch between
// the two would be unpredictable, so a mask chooses.
template <typename Term>
HWY_INLINE void add_to_row(RowSums& sums, uint32_t row, size_t dim, const Term& term) {
  const int32_t present = sums.present[row];
  sums.present[row] = 1;
  sums.touched[sums.count] = row;
  sums.count += 1 - present;
  float* values = sums.values + row * dim;
  for_each_vector(dim, [&](auto d, size_t k) HWY_ATTR {
    const auto x = term(d, k);
    const auto sum = hn::Add(hn::LoadU(d, values + k), x);
    const auto mask = hn::BitCast(d, hn::Set(hn::RebindToSigned<decltype(d)>(), -present));
    hn::StoreU(hn::Or(hn::And(mask, sum), hn::AndNot(mask, x)), d, values + k);
  });
}

// Whether each segment is one looked-up row as it stands, or nothing, as with most columns of ids.
HWY_INLINE bool is_plain(const Pooling& p) {
  if (p.slots == nullptr || p.weights != nullptr || p.segments.starts == nullptr) return false;
  const uint32_t* starts = p.segments.starts;
  const hn::ScalableTag<uint32_t> d;
  auto lanes = hn::Zero(d);
  size_t s = 0;
  for (; s + hn::Lanes(d) <= p.segments.count; s += hn::Lanes(d))
    lanes = hn::Or(lanes, hn::Sub(hn::LoadU(d, starts + s + 1), hn::LoadU(d, starts + s)));
  uint32_t lengths = hn::GetLane(hn::MaxOfLanes(d, lanes));
  for (; s < p.segments.count; ++s) lengths |= starts[s + 1] - starts[s];
  return lengths == 1;
}

// `pool_plain` and `scatter_plain` serve poolings for which `is_plain` holds. They avoid a branch
// on whether a segment is empty. They copy their descriptors, which then stay in registers.
template <typename Dim>
HWY_INLINE void pool_plain(const Pooling p, Dim dim, const float* rows, float* y, size_t y_stride) {
  const uint32_t* starts = p.segments.starts;
  const size_t last = p.segments.items() - 1;
  for (size_t s = 0; s < p.segments.count; ++s) {
    const size_t i = starts[s];
    if (dim > 1) prefetch_floats(rows + p.slots[std::min(i + kAhead, last)] * dim, dim);
    const float* row = rows + p.slots[std::min(i, last)] * dim;
    const auto kept = static_cast<uint32_t>(i - starts[s + 1]);  // All ones, or 0.
    for_each_vector(dim, [&](auto d, size_t k) HWY_ATTR {
      const auto mask = hn::BitCast(d, hn::Set(hn::RebindToUnsigned<decltype(d)>(), kept));
      hn::StoreU(hn::Add(hn::And(hn::LoadU(d, row + k), mask), hn::Zero(d)), d,
                 y + s * y_stride + k);
    });
  }
}

template <typename Dim>
HWY_INLINE size_t scatter_plain(const Pooling p, Dim dim, const float* dy, size_t dy_stride,
                                RowSums sums) {
  const uint32_t* starts = p.segments.starts;
  const size_t last = p.segments.items() - 1;
  std::array<uint32_t, 256> owners;
  for (size_t first = 0; first < p.segments.count; first += owners.size()) {
    const size_t end = std::min(p.segments.count, first + owners.size());
    const size_t base = starts[first];
    for (size_t s = first; s < end; ++s) owners[starts[s] - base] = s;
    for (size_t i = base, stop = starts[end]; i < stop; ++i) {
      if (dim > 1) prefetch_floats(sums.values + p.slots[std::min(i + kAhead, last)] * dim, dim);
      const float* row = dy + owners[i - base] * dy_stride;
      add_to_row(sums, p.slots[i], dim,
                 [&](auto d, size_t k) HWY_ATTR { return hn::LoadU(d, row + k); });
    }
  }
  return sums.count;
}

}  // namespace

// The kernels from here on take their descriptors by value, because a local copy cannot alias what
// they write.

void pool(const Pooling p, const float* rows, float* y, size_t y_stride) {
  with_dim(p.dim, [&](auto dim) HWY_ATTR {
    if (is_plain(p)) return pool_plain(p, dim, rows, y, y_stride);
    RowFetcher fetcher{rows, p.slots, p.slots != nullptr ? p.segments.items() : 0};
    for (size_t s = 0; s < p.segments.count; ++s) {
      const size_t first = p.segments.first(s);
      const size_t end = p.segments.first(s + 1);
      if (dim == 1 && p.slots == nullptr && p.weights == nullptr && !p.mean) {
        y[s * y_stride] = std::accumulate(rows + first, rows + end, 0.0F);
        continue;
      }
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
  with_dim(p.dim, [&](auto dim) HWY_ATTR {
    for (size_t s = 0; s < p.segments.count; ++s) {
      const size_t first = p.segments.first(s);
      const size_t end = p.segments.first(s + 1);
      if (dim == 1 && p.weights == nullptr && first < end) {
        const float slope = dy[s] * factor_of(p, first, end - first);
        for_each_vector(end - first, [&](auto d, size_t k) HWY_ATTR {
          hn::StoreU(hn::Set(d, slope), d, dx + first + k);
        });
        continue;
      }
      for (size_t i = first; i < end; ++i) {
        const float factor = factor_of(p, i, end - first);
        for_each_vector(dim, [&](auto d, size_t k) HWY_ATTR {
          const auto g = hn::LoadU(d, dy + s * dim + k);
          hn::StoreU(hn::Mul(g, hn::Set(d, factor)), d, dx + i * dim + k);
        });
      }
    }
  });
}

size_t scatter(const Pooling p, const float* dy, size_t dy_stride, RowSums sums) {
  with_dim(p.dim, [&](auto dim) HWY_ATTR {
    if (is_plain(p)) return void(sums.count = scatter_plain(p, dim, dy, dy_stride, sums));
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
    // Multiplies each item by the sum of those before it. Unlike the square of the sum less the sum
    // of squares, this suffers no cancellation.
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
  split(rows.size(), width, [&](size_t first, size_t count) {
    float* to = y + first * width;
    for (const uint32_t row : rows.subspan(first, count))
      to = row == kNoRow ? std::fill_n(to, width, 0.0F) : std::copy_n(x + row * width, width, to);
  });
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
