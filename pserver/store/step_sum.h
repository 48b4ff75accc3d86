#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <vector>

#include "common/core/slices.h"
#include "common/protocol/messages.h"
#include "pserver/store/store.h"

namespace oarlock {

// Collects one step's pushes, in any order and with any repeats, and adds them in the fixed tree. A
// shard owns it and calls it on the server's working thread; a local Session owns one too, and
// calls it on its caller's thread.
class StepSum {
 public:
  // `store` gives the shapes. It and `pool` must outlive this object.
  StepSum(const Store& store, size_t slices, ThreadPool& pool);

  // Sets the number of slices, for a step that has another number than the last. Call it only while
  // no push is held.
  void set_slices(size_t slices) { slices_ = slices; }

  // A push replaces the held pushes whose slice ranges it contains, and is ignored if a held one
  // contains it. It must fit the store.
  void add(Push push);

  std::optional<size_t> first_missing_slice() const;
  double held_share() const {
    return static_cast<double>(held_slices_) / static_cast<double>(slices_);
  }
  bool holds(const Range& slices) const { return held_until(slices) >= slices.end; }

  // A resident model's push covers the whole step, and lacks what its device has yet to measure.
  const Push& only_push() const { return held_.at(0); }
  void add_measures(Measures measures);

  // Adds the pushes up, once none is missing. Fills in all of Prepared that comes from the
  // gradient.
  Prepared finish(bool with_norms);

  bool is_finished() const { return !pushes_.empty(); }
  // `pushes`, `gradient` and `totals` are valid from `finish` until `clear`.
  const std::vector<Push>& pushes() const { return pushes_; }
  const GradientView& gradient() const { return gradient_; }
  const Totals& totals() const { return totals_; }

  void clear();

 private:
  struct SparseBuffer {
    Buffer<Id> ids;
    Buffer<float> values;
  };
  struct TableScratch {
    std::vector<SparseView> operands;
    std::vector<SparseBuffer> by_depth;
    SparseBuffer spare;
    std::vector<double> norms;  // For each partition.
    Buffer<uint32_t> counts;
  };

  size_t held_until(const Range& slices) const;
  const float* sum_block(const Block& block);
  SparseView sum_table(size_t table);
  void count_ids(size_t table);
  void measure_table(size_t table);
  void join_used();
  bool fill_omitted_dense();

  const Store& store_;
  size_t slices_;
  ThreadPool& pool_;
  std::map<size_t, Push> held_;  // Disjoint, by first slice.
  size_t held_slices_ = 0;
  size_t first_missing_ = 0;
  std::vector<Push> pushes_;  // `finish` moves the held pushes here.
  Measures measures_;
  std::vector<TreeAdd> adds_;
  std::vector<Buffer<float>> dense_by_depth_;
  std::vector<TableScratch> tables_;
  std::vector<uint8_t> used_;
  GradientView gradient_;
  Totals totals_;
};

}  // namespace oarlock
