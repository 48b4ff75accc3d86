#pragma once

#include <vector>

#include "pserver/table.h"

namespace oarlock {

// Removes a dated table's rows that are too old, and each partition's least recently used ones
// beyond its share of `max_rows`, smallest id first among equals.
//
// It lists the oldest rows ahead of time, which saves keeping every row in order. A date only ever
// rises, so the first listed row that still has its date is the oldest of all. What is removed thus
// depends on the table alone, and none of this needs to be saved.
class Evictor {
 public:
  // 0 means no bound.
  Evictor(uint64_t after_steps, uint64_t max_rows)
      : after_steps_(after_steps), max_rows_(max_rows) {}

  // Once the step of `table.today()` has been applied. Always give it the same table.
  void evict(Table& table);

 private:
  struct Candidate {
    uint64_t date;
    Id id;
  };
  struct Partition {
    size_t most_rows = SIZE_MAX;
    std::vector<Candidate> oldest;  // The very oldest last.
    uint64_t floor = 0;             // No row outside that list is older.
  };

  bool expired(const Table& table, uint64_t date) const {
    return after_steps_ > 0 && date + after_steps_ <= table.today();
  }
  void list_oldest(const Table& table, const Range& neighbours);

  uint64_t after_steps_;
  uint64_t max_rows_;
  std::vector<Partition> partitions_;
  Buffer<Id> chosen_;
};

}  // namespace oarlock
