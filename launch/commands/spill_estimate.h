#pragma once

// What `oarlock check` expects of a job with cluster.spill.

#include <span>
#include <unordered_map>
#include <vector>

#include "common/core/ids.h"

namespace oarlock {

// Counts how often an epoch uses each table's ids. To bound its memory, it keeps an ever smaller
// sample of the ids, chosen by their hashes. For one thread at a time.
class SampledUses {
 public:
  void add(size_t table, std::span<const Id> ids);
  std::vector<uint64_t> counts() const;  // The largest first.

 private:
  std::unordered_map<uint64_t, uint64_t> uses_;  // By the hash of the table and the id.
  uint64_t highest_ = UINT64_MAX;                // Only hashes up to this one are in the sample.
};

struct TableCosts {
  uint64_t rows;
  double row_bytes;    // In memory, and about the same in a file.
  double index_bytes;  // The memory that a spilled row still takes.
};

struct SpillEstimate {
  uint64_t memory_rows = 0;
  uint64_t spilled_rows = 0;
  uint64_t index_bytes = 0;  // It is above the memory if the job cannot fit at all.
  uint64_t disk_bytes = 0;
  double miss_rate = 0;  // As in SpillProgress.
};

// Supposes that the most used rows stay in `memory`, and that an epoch of `steps` is shuffled.
SpillEstimate estimate_spill(const SampledUses& uses, std::span<const TableCosts> tables,
                             uint64_t memory, uint64_t steps);

}  // namespace oarlock
