#pragma once

#include <memory>
#include <vector>

#include "common/core/parameters.h"
#include "common/protocol/messages.h"
#include "worker/backend/unique_ids.h"

namespace oarlock {

// Turns the gradients that a script computes, slice by slice, into pushes, adding the slices in the
// slice tree's order. ScriptJob owns one and calls it on the script's thread. Not thread-safe.
class ExternalGradient {
 public:
  // `counted` lists the tables whose pushes need SparseRows::counts. `specs` must outlive this
  // object.
  ExternalGradient(const ParameterSpecs& specs, const std::vector<size_t>& counted);

  // Drops any gradient that has not been taken. `slices` is the number in the whole step.
  void begin_step(uint64_t step, size_t slices);
  // Slices must be consecutive.
  void begin_slice(size_t slice);
  // `add_dense` and `add_rows` add `values` times `scale` to the current slice's gradient. Ids may
  // come in any order, and more than once.
  void add_dense(size_t parameter, std::span<const float> values, float scale);
  void add_rows(size_t table, std::span<const Id> ids, const float* values, float scale);
  void end_slice(const Totals& totals);
  // One whole-model push for each of the fewest slice ranges that cover the slices given.
  std::vector<Push> take_pushes();

 private:
  struct Rows {
    Buffer<Id> ids;
    Buffer<float> values;
    Buffer<uint32_t> counts;
  };
  struct Sum {
    SliceRange slice_range;
    Totals totals;
    Buffer<float> dense;
    Buffer<uint8_t> used;
    std::vector<Rows> tables;
  };

  void sum_given_rows(size_t table);
  void join(Sum& left, const Sum& right);

  const ParameterSpecs& specs_;
  Layout layout_;
  std::vector<bool> counted_;
  uint64_t step_ = 0;
  size_t slices_ = 1;
  ObjectPool<Sum> sums_;
  std::vector<std::shared_ptr<Sum>> open_;  // The last is the slice under way, if there is one.
  std::vector<Rows> given_;  // For each table, the current slice's rows as they were given.
  UniqueIds distinct_;
  Rows spare_;
};

}  // namespace oarlock
