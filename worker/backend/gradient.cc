#include "worker/backend/gradient.h"

#include <algorithm>

#include "common/core/vector_math.h"
#include "worker/kernels/cpu/cpu_kernels.h"

namespace oarlock {
namespace {

constexpr size_t kChunk = size_t{1} << 15;  // Dense values in one task of the pool.

}  // namespace

Totals totals_of(std::span<const float> terms, std::span<const float> weights, size_t samples) {
  Totals totals{.samples = samples};
  for (size_t i = 0; i < terms.size(); ++i) {
    const double weight = weights.empty() ? 1 : weights[i];
    totals.loss += weight * terms[i];
    totals.count += weight;
  }
  return totals;
}

SparseRows present_rows(const std::shared_ptr<const void>& owner, const Array<Id>& ids,
                        std::span<const uint8_t> present, size_t dim, float* values,
                        Buffer<Id>& kept) {
  if (std::find(present.begin(), present.end(), 0) == present.end()) {
    return {ids, {owner, {values, ids.size() * dim}}};
  }
  kept.clear();
  for (size_t row = 0; row < ids.size(); ++row) {
    if (present[row] == 0) continue;
    if (row != kept.size()) std::copy_n(values + row * dim, dim, values + kept.size() * dim);
    kept.push_back(ids[row]);
  }
  return {{owner, kept}, {owner, {values, kept.size() * dim}}};
}

void Gradient::reset(const ParameterSpecs& specs, size_t dense_floats,
                     std::span<const Array<Id>> ids, bool in_shm) {
  specs_ = &specs;
  // The dense array is not cleared: the runner overwrites all but the padding, which stays zero.
  if (dense_.size() != dense_floats || dense_.has_readers()) dense_ = {dense_floats, in_shm};
  tables_.resize(ids.size());
  sums_.resize(ids.size());
  for (size_t t = 0; t < ids.size(); ++t) {
    TableBuffers& table = tables_[t];
    table.values.resize(ids[t].size() * specs.tables[t].dim);
    table.present.assign(ids[t].size(), 0);
    table.touched.resize(ids[t].size() + 1);
    sums_[t] = {table.values.data(), table.present.data(), table.touched.data()};
  }
}

template <typename OnTable, typename OnDense>
void Gradient::in_parts(ThreadPool& pool, const Part& part, const OnTable& on_table,
                        const OnDense& on_dense) {
  const size_t tables = part.rest ? sums_.size() : 0;
  const size_t end = std::min(part.dense.end, dense_.size());
  pool.run(tables + divide_up(end - part.dense.first, kChunk), [&](size_t task) {
    if (task < tables) return on_table(task, specs_->tables[task].dim);
    const size_t first = part.dense.first + (task - tables) * kChunk;
    on_dense(first, std::min(kChunk, end - first));
  });
}

void Gradient::round(ThreadPool& pool, const Part& part) {
  in_parts(
      pool, part,
      [&](size_t table, size_t dim) {
        for (const uint32_t row : std::span(sums_[table].touched, sums_[table].count)) {
          float* values = sums_[table].values + row * dim;
          round_to_bf16(values, values, dim);
        }
      },
      [&](size_t first, size_t count) {
        round_to_bf16(dense_.data() + first, dense_.data() + first, count);
      });
}

void Gradient::add(const Gradient& right, ThreadPool& pool, const Part& part) {
  in_parts(
      pool, part,
      [&](size_t table, size_t dim) { add_row_sums(sums_[table], right.sums_[table], dim); },
      [&](size_t first, size_t count) {
        float* values = dense_.data() + first;
        add_floats(values, right.dense_.data() + first, values, count);
      });
  if (!part.rest) return;
  slice_range.end = right.slice_range.end;
  totals += right.totals;
}

Push Gradient::to_push(const std::shared_ptr<Gradient>& gradient, std::span<const Array<Id>> ids) {
  Push push{.slice_range = gradient->slice_range,
            .totals = gradient->totals,
            .dense = dense_of(gradient)};
  push.tables.reserve(ids.size());
  for (size_t t = 0; t < ids.size(); ++t) {
    TableBuffers& table = gradient->tables_[t];
    push.tables.push_back(present_rows(gradient, ids[t], table.present,
                                       gradient->specs_->tables[t].dim, table.values.data(),
                                       table.ids));
  }
  return push;
}

}  // namespace oarlock
