#pragma once

// Functors over lists of rows: lookups, pooling and their gradients. Each sum is one thread's, in
// the items' order, so none needs an atomic addition.

#include <algorithm>
#include <array>
#include <cmath>

#include "worker/kernels/gpu/portable.h"
#include "worker/kernels/kernels.h"

namespace oarlock::gpu {

// Segments, in a device's memory.
struct Lists {
  bool operator==(const Lists&) const = default;
  OARLOCK_PORTABLE size_t first(size_t i) const { return starts ? starts[i] : i * length; }

  size_t count = 0;
  Pointer<const uint32_t> starts;
  size_t length = 1;
};

OARLOCK_PORTABLE inline float item_factor(const Pointer<const float>& weights, size_t item,
                                          size_t divisor) {
  const float weight = weights ? weights[item] : 1;
  return divisor == 1 ? weight : weight / static_cast<float>(divisor);
}

struct Pool {
  bool operator==(const Pool&) const = default;
  OARLOCK_PORTABLE size_t threads() const { return lists.count * dim; }
  OARLOCK_PORTABLE void operator()(size_t i) const {
    const size_t first = lists.first(i / dim);
    const size_t end = lists.first(i / dim + 1);
    float sum = 0;
    for (size_t item = first; item < end; ++item) {
      sum = fmaf(rows[(slots ? slots[item] : item) * dim + i % dim],
                 item_factor(weights, item, mean ? end - first : 1), sum);
    }
    y[i / dim * y_stride + i % dim] = sum;
  }

  Lists lists;
  size_t dim;
  bool mean;
  Pointer<const uint32_t> slots;
  Pointer<const float> weights, rows;
  Pointer<float> y;
  size_t y_stride;
};

struct PoolBackward {
  bool operator==(const PoolBackward&) const = default;
  OARLOCK_PORTABLE size_t threads() const { return lists.count * dim; }
  OARLOCK_PORTABLE void operator()(size_t i) const {
    const size_t first = lists.first(i / dim);
    const size_t end = lists.first(i / dim + 1);
    for (size_t item = first; item < end; ++item) {
      dx[item * dim + i % dim] = dy[i] * item_factor(weights, item, mean ? end - first : 1);
    }
  }

  Lists lists;
  size_t dim;
  bool mean;
  Pointer<const float> weights, dy;
  Pointer<float> dx;
};

// The items that looked up a table's rows, sorted stably by row, and their gradients.
struct Uses {
  struct Use {
    uint32_t item;
    uint32_t list;
    uint32_t divisor;
  };

  // Adds column `column` of the uses from `first` up to `end` to `sum`, in order.
  OARLOCK_PORTABLE float add(float sum, size_t first, size_t end, size_t column) const {
    for (; first < end; first += kInFlight) {
      std::array<Use, kInFlight> batch;
      std::array<float, kInFlight> slopes;
      // Past the end it loads the last use again, so that no branch stands between the loads.
      for (size_t k = 0; k < kInFlight; ++k) batch[k] = sorted[std::min(first + k, end - 1)];
      for (size_t k = 0; k < kInFlight; ++k) slopes[k] = dy[batch[k].list * dy_stride + column];
      for (size_t k = 0; k < kInFlight; ++k) {
        if (first + k < end)
          sum += slopes[k] * item_factor(weights, batch[k].item, batch[k].divisor);
      }
    }
    return sum;
  }

  Pointer<const Use> sorted;
  Pointer<const float> weights, dy;
  size_t dy_stride;
};

// A row with more uses than this in one slice is hot. Its uses are added in chunks of this many, by
// a thread for each chunk, and then the chunks in order. The cuts depend on the slice alone.
inline constexpr size_t kChunkUses = 64;

// Adds up each chunk of the hot rows' uses, for the Scatter that follows.
struct ChunkSums {
  struct Chunk {
    uint32_t first;
    uint32_t end;
  };

  // A hot row has fewer chunks than twice its uses over kChunkUses.
  static size_t most_chunks(size_t uses) { return uses > kChunkUses ? 2 * uses / kChunkUses : 0; }

  // From a bound, so that the launch stays the same whichever rows are hot.
  OARLOCK_PORTABLE size_t threads() const { return capacity * dim; }
  OARLOCK_PORTABLE void operator()(size_t i) const {
    if (i / dim >= count) return;
    const Chunk chunk = chunks[i / dim];
    sums[i] = uses.add(-0.0F, chunk.first, chunk.end, i % dim);
  }

  size_t capacity, count, dim;
  Pointer<const Chunk> chunks;
  Uses uses;
  Pointer<float> sums;  // [count, dim]
};

// Adds to each row of a table's gradient the items that looked it up.
struct Scatter {
  OARLOCK_PORTABLE size_t threads() const { return rows * dim; }
  OARLOCK_PORTABLE void operator()(size_t i) const {
    const size_t first = starts[i / dim];
    const size_t end = starts[i / dim + 1];
    float sum = sums[i];
    if (end - first <= kChunkUses) {
      sum = uses.add(sum, first, end, i % dim);
    } else {
      for (size_t use = first, chunk = first_chunks[i / dim]; use < end; use += kChunkUses, ++chunk)
        sum += chunk_sums[chunk * dim + i % dim];
    }
    sums[i] = sum;
  }

  size_t rows, dim;
  Pointer<const uint32_t> starts;        // [rows + 1], into `uses`.
  Pointer<const uint32_t> first_chunks;  // [rows], into `chunk_sums`. Set only for hot rows.
  Uses uses;
  Pointer<const float> chunk_sums;
  Pointer<float> sums;
};

// One launch for the independent jobs of many tables. The jobs lie in memory, so the command stays
// the same while their sizes vary from step to step.
template <typename Job>
struct Batch {
  bool operator==(const Batch&) const = default;
  OARLOCK_PORTABLE size_t threads() const { return count << shift; }
  OARLOCK_PORTABLE void operator()(size_t i) const {
    const Job job = jobs[i >> shift];
    const size_t within = i - (i >> shift << shift);
    if (within < job.threads()) job(within);
  }

  Pointer<const Job> jobs;
  size_t count;
  size_t shift;  // Each job gets 2^shift threads.
};

struct Gather {
  bool operator==(const Gather&) const = default;
  OARLOCK_PORTABLE size_t threads() const { return count * width; }
  OARLOCK_PORTABLE void operator()(size_t i) const {
    const uint32_t row = rows[i / width];
    y[i] = row == kNoRow ? 0 : x[row * width + i % width];
  }

  size_t count, width;
  Pointer<const uint32_t> rows;
  Pointer<const float> x;
  Pointer<float> y;
};

struct Interact {
  bool operator==(const Interact&) const = default;
  OARLOCK_PORTABLE size_t teams() const { return lists.count; }
  template <typename Team>
  OARLOCK_PORTABLE void operator()(size_t list, const Team& team) const {
    const size_t first = lists.first(list);
    const size_t end = lists.first(list + 1);
    const auto column = [&](size_t k) {
      float sum = 0;
      float pairs = 0;
      for (size_t item = first; item < end; ++item) {
        pairs = fmaf(x[item * dim + k], sum, pairs);
        sum += x[item * dim + k];
      }
      sums[list * dim + k] = sum;
      return pairs;
    };
    const float pairs = team.fold(dim, 0.0F, column, Add());
    team.each(1, [&](size_t) { y[list] = pairs; });
  }

  Lists lists;
  size_t dim;
  Pointer<const float> x;
  Pointer<float> sums, y;
};

struct InteractBackward {
  bool operator==(const InteractBackward&) const = default;
  OARLOCK_PORTABLE size_t threads() const { return lists.count * dim; }
  OARLOCK_PORTABLE void operator()(size_t i) const {
    for (size_t item = lists.first(i / dim), end = lists.first(i / dim + 1); item < end; ++item) {
      dx[item * dim + i % dim] = (sums[i] - x[item * dim + i % dim]) * dy[i / dim];
    }
  }

  Lists lists;
  size_t dim;
  Pointer<const float> x, sums, dy;
  Pointer<float> dx;
};

}  // namespace oarlock::gpu
