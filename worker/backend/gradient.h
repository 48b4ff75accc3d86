#pragma once

#include <memory>
#include <span>
#include <vector>

#include "common/core/buffer.h"
#include "common/core/segment.h"
#include "common/core/thread_pool.h"
#include "common/protocol/messages.h"
#include "worker/graph/graph_runner.h"

namespace oarlock {

// A slice's totals, from its loss's terms and their weights, which are empty if all are 1.
Totals totals_of(std::span<const float> terms, std::span<const float> weights, size_t samples);

// The rows of `values` [ids, dim] that are present. An absent row is not a zero row, so the gaps
// are closed, in place. If any row is left out, `kept` gets the ids of the others. `owner` must
// keep both `values` and `kept` alive.
SparseRows present_rows(const std::shared_ptr<const void>& owner, const Array<Id>& ids,
                        std::span<const uint8_t> present, size_t dim, float* values,
                        Buffer<Id>& kept);

// The whole model's gradient for one slice range, in the host's memory. Table rows are numbered
// like the step's pulled ids, so two gradients of one step add up without a search. CpuBackend
// takes them from pools, and a push shares ownership of its gradient. For one thread at a time.
class Gradient {
 public:
  // Empties the gradient, for a step that pulled `ids`. `specs` must outlive the gradient.
  void reset(const ParameterSpecs& specs, size_t dense_floats, std::span<const Array<Id>> ids,
             bool in_shm);

  GradientTarget target() { return {dense_.data(), sums_}; }

  // `round` and `add` work on all of the gradient, or on a part of it.
  struct Part {
    Range dense{0, SIZE_MAX};
    bool rest = true;  // The tables, the totals and the slice range.
  };

  // Rounds the values to bf16.
  void round(ThreadPool& pool, const Part& part);

  // this += right
  void add(const Gradient& right, ThreadPool& pool, const Part& part);

  static Array<float> dense_of(const std::shared_ptr<Gradient>& gradient) {
    return gradient->dense_.share(gradient);
  }

  // A push that shares the gradient's memory. The gradient is of no further use until `reset`.
  static Push to_push(const std::shared_ptr<Gradient>& gradient, std::span<const Array<Id>> ids);

  SliceRange slice_range;
  Totals totals;

 private:
  struct TableBuffers {
    Buffer<float> values;
    Buffer<uint8_t> present;
    Buffer<uint32_t> touched;
    Buffer<Id> ids;  // The present rows' ids. Filled by `to_push` only if some rows are absent.
  };

  // Runs on_table(table, dim) for each table, and on_dense(first, count) for each chunk of the
  // dense array, as tasks of the pool.
  template <typename OnTable, typename OnDense>
  void in_parts(ThreadPool& pool, const Part& part, const OnTable& on_table,
                const OnDense& on_dense);

  const ParameterSpecs* specs_ = nullptr;
  ShmFloats dense_;
  std::vector<TableBuffers> tables_;
  std::vector<RowSums> sums_;
};

}  // namespace oarlock
