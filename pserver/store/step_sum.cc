#include "pserver/store/step_sum.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <utility>

#include "common/core/check.h"
#include "common/core/id_counts.h"

namespace oarlock {

StepSum::StepSum(const Store& store, size_t slices, ThreadPool& pool)
    : store_(store), slices_(slices), pool_(pool), tables_(store.tables().size()) {
  gradient_.tables.resize(tables_.size());
  gradient_.counts.resize(tables_.size());
}

void StepSum::add(Push push) {
  const SliceRange slice_range = push.slice_range;
  // Any two slice ranges are nested or disjoint.
  OARLOCK_CHECK(is_slice_range(slice_range, slices_));
  const auto later = held_.upper_bound(slice_range.first);
  if (later != held_.begin() && std::prev(later)->second.slice_range.end >= slice_range.end) return;
  auto within = held_.lower_bound(slice_range.first);
  for (; within != held_.end() && within->first < slice_range.end; within = held_.erase(within))
    held_slices_ -= within->second.slice_range.size();
  held_slices_ += slice_range.size();
  held_.emplace(slice_range.first, std::move(push));
  first_missing_ = held_until({first_missing_, slices_});
}

// Where the first gap in `slices` begins. If there is none, it is not before their end.
size_t StepSum::held_until(const Range& slices) const {
  size_t next = std::max(slices.first, first_missing_);
  auto held = held_.upper_bound(next);
  if (held != held_.begin()) --held;
  for (; held != held_.end() && held->first <= next && next < slices.end; ++held) {
    next = std::max(next, held->second.slice_range.end);
  }
  return next;
}

std::optional<size_t> StepSum::first_missing_slice() const {
  return first_missing_ < slices_ ? std::optional(first_missing_) : std::nullopt;
}

void StepSum::clear() {
  held_.clear();
  held_slices_ = first_missing_ = 0;
  pushes_.clear();
}

void StepSum::add_measures(Measures measures) {
  OARLOCK_CHECK(held_.size() == 1);
  Push& push = held_.at(0);
  push.totals.loss = measures.loss;
  if (!measures.tables.empty()) push.tables = std::move(measures.tables);
  measures_ = std::move(measures);
}

const float* StepSum::sum_block(const Block& block) {
  const size_t offset = store_.offset_of(block);
  // An operand is still its push, unless it is the latest sum made at its depth.
  std::array<size_t, 64> summed_at_depth;
  summed_at_depth.fill(SIZE_MAX);
  const auto operand = [&](size_t push, size_t depth) {
    const bool summed = summed_at_depth[depth] == push;
    return (summed ? dense_by_depth_[depth].data() : pushes_[push].dense.data()) + offset;
  };
  for (const auto& [left, right, depth] : adds_) {
    add_floats(operand(left, depth), operand(right, depth + 1),
               dense_by_depth_[depth].data() + offset, block.size);
    summed_at_depth[depth] = left;
  }
  return operand(0, 0);
}

SparseView StepSum::sum_table(size_t table) {
  if (store_.is_frozen_table(table)) return {};
  TableScratch& scratch = tables_[table];
  const size_t dim = store_.tables()[table].spec().dim;
  scratch.by_depth.resize(dense_by_depth_.size());
  scratch.operands.clear();
  for (const Push& push : pushes_) {
    scratch.operands.push_back({push.tables[table].ids, push.tables[table].values.data()});
  }
  for (const auto& [left, right, depth] : adds_) {
    SparseView& a = scratch.operands[left];
    const SparseView& b = scratch.operands[right];
    SparseBuffer& sum = scratch.spare;
    sum.ids.resize(a.ids.size() + b.ids.size());
    sum.values.resize(sum.ids.size() * dim);
    const size_t rows = add_sparse(a, b, dim, sum.ids.data(), sum.values.data());
    a = {{sum.ids.data(), rows}, sum.values.data()};
    std::swap(sum, scratch.by_depth[depth]);
  }
  return scratch.operands[0];
}

void StepSum::count_ids(size_t table) {
  const std::span<const Id> ids = gradient_.tables[table].ids;
  Buffer<uint32_t>& counts = tables_[table].counts;
  counts.assign(ids.size(), 0);
  for (const Push& push : pushes_) {
    add_counts(push.tables[table].ids, push.tables[table].counts.data(), ids, counts.data());
  }
  gradient_.counts[table] = counts.data();
}

void StepSum::join_used() {
  const bool all = std::ranges::any_of(pushes_, [](const Push& push) { return push.used.empty(); });
  used_.assign(all ? 0 : pushes_[0].used.size(), 0);
  for (const Push& push : pushes_) {
    for (size_t p = 0; p < used_.size(); ++p) used_[p] |= push.used[p];
  }
  gradient_.used = used_;
}

// Returns false if all pushes omit their dense values. Otherwise those that do get zeros.
bool StepSum::fill_omitted_dense() {
  if (std::ranges::all_of(pushes_, &Push::omits_dense)) return false;
  for (Push& push : pushes_) {
    if (push.omits_dense())
      push.dense = Array<float>(std::vector<float>(store_.exchanged_floats()));
  }
  return true;
}

void StepSum::measure_table(size_t table) {
  const auto& [ids, values] = gradient_.tables[table];
  const size_t dim = store_.tables()[table].spec().dim;
  const Range& partitions = store_.ranges().partitions;
  std::vector<double>& norms = tables_[table].norms;
  norms.assign(partitions.size(), 0);
  for (size_t first = 0, end = 0; first < ids.size(); first = end) {
    const size_t partition = partition_of(ids[first]);
    while (end < ids.size() && partition_of(ids[end]) == partition) ++end;
    norms[partition - partitions.first] =
        sum_of_squares({values + first * dim, (end - first) * dim});
  }
}

Prepared StepSum::finish(bool with_norms) {
  for (auto& [first, push] : std::exchange(held_, {})) pushes_.push_back(std::move(push));
  std::vector<Range> slice_ranges;
  std::vector<Totals> totals;
  for (const Push& push : pushes_) {
    slice_ranges.push_back(push.slice_range);
    totals.push_back(push.totals);
  }
  const bool has_dense = fill_omitted_dense();
  adds_ = tree_adds(slice_ranges, slices_);
  for (const auto& [left, right, depth] : adds_) {
    totals[left] += totals[right];
    if (depth >= dense_by_depth_.size()) dense_by_depth_.resize(depth + 1);
    dense_by_depth_[depth].resize(store_.exchanged_floats());
  }
  totals_ = totals[0];
  join_used();
  gradient_.dense = adds_.empty() ? pushes_[0].dense.data() : dense_by_depth_[0].data();
  if (!has_dense) gradient_.dense = nullptr;

  // Each sum is checked and measured while it is still in the cache.
  const std::span<const Block> blocks =
      store_.has_resident_model() ? std::span<const Block>() : store_.blocks();
  Prepared prepared{.count = totals_.count, .loss = totals_.loss};
  if (with_norms) prepared.block_norms.resize(blocks.size());
  std::atomic<bool> finite = std::isfinite(totals_.loss);
  pool_.run(tables_.size() + (has_dense ? blocks.size() : 0), [&](size_t task) {
    std::span<const float> sum;
    if (task < tables_.size()) {
      const SparseView& rows = gradient_.tables[task] = sum_table(task);
      if (store_.counts_ids(task)) count_ids(task);
      if (measures_.covers_tables) return;
      sum = {rows.values, rows.ids.size() * store_.tables()[task].spec().dim};
      if (with_norms) measure_table(task);
    } else {
      const size_t b = task - tables_.size();
      sum = {sum_block(blocks[b]), blocks[b].size};
      const size_t p = blocks[b].parameter;
      if (with_norms && !store_.options().specs.dense[p].assigned && !store_.is_frozen_dense(p))
        prepared.block_norms[b] = sum_of_squares(sum);
    }
    if (!all_finite(sum)) finite = false;
  });
  prepared.finite = finite && measures_.finite;
  if (store_.has_resident_model()) prepared.block_norms = measures_.block_norms;

  if (measures_.covers_tables) {
    prepared.partition_norms = measures_.partition_norms;
  } else if (with_norms && !tables_.empty()) {
    prepared.partition_norms.resize(store_.ranges().partitions.size());
    for (const TableScratch& table : tables_) {
      for (size_t p = 0; p < table.norms.size(); ++p) prepared.partition_norms[p] += table.norms[p];
    }
  }
  return prepared;
}

}  // namespace oarlock
