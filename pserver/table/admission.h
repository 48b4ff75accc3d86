#pragma once

#include "common/core/vector_math.h"
#include "pserver/table/table.h"

namespace oarlock {

// Holds ids back from a table until they have occurred `min_count` times. Their counts are the rows
// of a second, dated table of width 1, so they are saved, restored and evicted like any others. A
// Store owns one for each table that has a min_count, and calls it from one pool task at a time.
class Admission {
 public:
  explicit Admission(uint32_t min_count) : min_count_(min_count) {}

  // Counts the ids of `gradient` that have no row in `table`. Returns the part of it whose ids have
  // a row or are now due one, which is valid until the next call.
  SparseView admit(const SparseView& gradient, const uint32_t* occurrences, const Table& table,
                   Table& counts);

  // Whether `admit` would give a row to an id that has none, on so many more occurrences.
  bool is_due(Id id, uint32_t occurrences, const Table& counts) const {
    const float* count = counts.find(id);
    return (count != nullptr ? static_cast<uint64_t>(*count) : 0) + occurrences >= min_count_;
  }

 private:
  uint32_t min_count_;
  Buffer<uint32_t> numbers_;
  Buffer<Id> waiting_;
  Buffer<float*> count_rows_;
  Buffer<Id> admitted_;
  Buffer<Id> ids_;
  Buffer<float> values_;
};

}  // namespace oarlock
