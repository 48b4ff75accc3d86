#pragma once

#include <span>
#include <vector>

#include "common/protocol/messages.h"
#include "pserver/table/tiered_table.h"

namespace oarlock {

// Finds a dated table's least recently used rows, partition by partition, smallest id first among
// equals. A Store owns one for each table, always gives it that table's ids and dates, and calls it
// from one thread at a time.
//
// It lists the oldest rows ahead of time, which saves keeping every row in order. A date only ever
// rises, so the first listed row that still has its date is the oldest of all. What is found thus
// depends on the table alone, and none of this needs to be saved.
class Evictor {
 public:
  // A step's use of the table.
  struct Step {
    uint64_t date = 0;
    // The ids that have a row after the step, in ascending order of their keys.
    std::vector<Id> ids;
    std::vector<uint8_t> is_new;  // For each of `ids`, whether the step creates its row.
  };

  // Rows expire once `after_steps` steps have not used them; with 0, never.
  Evictor(uint64_t after_steps, size_t partitions)
      : after_steps_(after_steps), partitions_(partitions) {}

  // Once the step of `table.today()` has been applied, removes the rows that have expired. Unless
  // `shares` is empty, it gives the most rows that each of the kPartitions partitions may keep, and
  // the oldest beyond that are removed too. Their ids are appended to `removed`, if that is set.
  void evict(const TieredTable& table, std::span<const uint64_t> shares = {},
             Buffer<Id>* removed = nullptr);

  // The table's surplus over `max_rows`. Call it before `step` is applied. Each partition's
  // candidates are its oldest rows that will not have expired: one more than the step adds to it.
  // So they are the same on any cut into shards.
  Surplus surplus(const TieredTable& table, const Step& step, uint64_t max_rows);

  // Appends the ids of the rows that will expire in the step of `date`, unless it uses them.
  void list_expiring(const TieredTable& table, uint64_t date, std::vector<Id>& ids);

 private:
  struct Partition {
    std::vector<RowAge> oldest;  // The very oldest last.
    uint64_t floor = 0;          // No row outside `oldest` is older.
  };

  bool expired(uint64_t date, uint64_t today) const {
    return after_steps_ > 0 && date + after_steps_ <= today;
  }
  // Appends to `found` the `wanted` oldest of a partition's idle rows that have not expired by
  // `today`, and returns how many idle rows have. The idle rows are those not in `used`; `idle`
  // counts them.
  size_t find_oldest(const TieredTable& table, size_t partition, std::span<const Id> used,
                     size_t idle, size_t wanted, uint64_t today, std::vector<RowAge>& found);
  // Rebuilds `oldest` for each partition in `neighbours`. Each list gets the partition's expired
  // rows, `least` more, and some to spare.
  void list_oldest(const TieredTable& table, const Range& neighbours, size_t least);

  uint64_t after_steps_;
  std::vector<Partition> partitions_;
  Buffer<Id> chosen_;
};

}  // namespace oarlock
