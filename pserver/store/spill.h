#pragma once

#include <array>
#include <list>

#include "common/core/thread_pool.h"
#include "pserver/store/prefetcher.h"
#include "pserver/store/spill_options.h"
#include "pserver/table/spilled_snapshot.h"
#include "pserver/table/tiered_table.h"

namespace oarlock {

// Keeps a store's tables within its memory, by moving their least used rows to a file and back. A
// row is read and changed only in its Table, so where it has been changes no bit.
//
// A Store owns it and calls it on its own thread. `tables` is always all of the store's, and `ids`
// has a list for each of those, or for the first few.
class Spill {
 public:
  using IdLists = std::span<const std::span<const Id>>;

  // `groups` must have each table once. `pool` must outlive this object.
  Spill(const SpillOptions& options, std::span<const Table> tables,
        std::span<const std::vector<SpilledRows::MemberSpec>> groups, ThreadPool& pool);

  size_t groups() const { return groups_.size(); }
  const SpilledRows& group(size_t index) const { return groups_[index].rows; }
  TieredTable tiered(std::span<Table> tables, size_t table);
  size_t rows(size_t table) const;          // Those in the file.
  size_t memory_bytes(size_t table) const;  // Its share of the index of its group.
  // All but SpillProgress::rows and movable_bytes.
  SpillProgress progress() const;

  // Starts to read the rows that `step` will need, and keeps those that are in memory there.
  void prefetch(std::span<Table> tables, uint64_t step, IdLists ids);
  // Waits for the rows that have been asked for up to `step`, and puts them in their tables.
  void take_prefetched(std::span<Table> tables, uint64_t step);
  // Afterwards all of the ids that have rows have them in their tables. This and `take_prefetched`
  // throw Error if the file is damaged.
  void bring_in(std::span<Table> tables, IdLists ids);
  // For the miss rate and the growth: a step has been applied to these ids.
  void count_step(std::span<const Table> tables, IdLists ids);

  // Moves rows out until the tables and the index take no more than `limit`, with room for as much
  // as they have grown in the last step. If the file cannot be written, `progress` says so from
  // then on. Returns whether any row has left its place.
  bool make_room(std::span<Table> tables, size_t limit);
  // Whether they take so much more than `limit` that it cannot wait until the end of a step.
  bool is_far_over(std::span<const Table> tables, size_t limit) const;
  void clear(size_t table);

  // Null if no row is spilled. `in_memory` has a snapshot of each table.
  std::unique_ptr<SpilledSnapshot> snapshot(std::span<const Table> tables,
                                            std::span<const std::shared_ptr<TableImage>> in_memory);

 private:
  // How many swept rows had each count of uses. The last entry is for those that were expected.
  using Histogram = std::array<float, RowUses::kMostCounted + 2>;

  struct Group {
    SpilledRows rows;
    Buffer<Id> resident;  // Ids that are known not to be in the file.
    size_t moved_in = 0;  // Since the step before.
    size_t moved_in_since_halving = 0;
    Histogram seen{};  // In the latest sweep.
    Buffer<Id> leaving;
  };
  struct Pending {
    uint64_t step = 0;
    SpillFile::Hold hold;
    std::vector<SpilledRows::Fetch> fetches;  // For each group.
    size_t bytes = 0;
    std::future<void> done;
  };

  static void for_each_list(const Group& group, IdLists ids, const auto& visit);
  std::vector<ScatterReader::Read> reads_of(std::span<SpilledRows::Fetch> fetches) const;
  void move_in(std::span<Table> tables, std::span<const SpilledRows::Fetch> fetches);
  size_t index_bytes() const;
  uint64_t scratch_bytes(std::span<const Table> tables) const;
  void keep_room_for_checkpoint(std::span<const Table> tables);
  bool await_snapshots(std::span<Table> tables, size_t limit);
  void sweep(std::span<Table> tables, double share);
  void sweep_group(std::span<Table> tables, Group& group, double share) const;
  void choose_threshold();
  bool shrink(std::span<Table> tables, size_t limit) const;

  SpillOptions options_;
  ThreadPool& pool_;
  SpillFile file_;
  std::vector<Group> groups_;
  std::vector<std::pair<size_t, size_t>> places_;  // Each table's group, and its position there.
  std::string problem_;
  bool shares_temporary_disk_;          // `file_` lies on the disk of $TMPDIR.
  uint64_t measured_at_ = 0;            // Its size when that disk's free space was last looked at.
  std::weak_ptr<const void> snapshot_;  // The latest one's lifetime.

  Histogram histogram_{};  // A decaying sum of the sweeps'.
  uint8_t threshold_ = 0;  // Rows with at most so many uses leave.
  double leaving_share_ = 1;
  size_t settled_bytes_ = 0;  // What the rows took after the latest `make_room`.
  size_t growth_ = 0;         // What they gained in the latest step.
  double misses_ = 0;         // Decaying sums.
  double lookups_ = 0;

  ScatterReader reader_{file_};
  std::list<Pending> pending_;
  std::optional<Prefetcher> prefetcher_;  // Last, because its thread fills `pending_`.
};

}  // namespace oarlock
