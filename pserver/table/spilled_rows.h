#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "common/core/poll.h"
#include "common/protocol/messages.h"
#include "pserver/table/scatter_reader.h"
#include "pserver/table/spill_index.h"
#include "pserver/table/table.h"

namespace oarlock {

// The rows of a group of tables that are not in memory. The tables of a group are looked up by the
// same ids, as an embedding and its linear term are. An id's rows of all of them make one record,
// so they share an entry of the index and a read. They are all here or all in their Tables.
//
// Records are appended to extents of the file, and never changed. A record's *slot* is its number
// among those that the group's extents could hold. When a third of the slots is dead, the live
// records of the emptier extents are appended again.
//
// A Spill owns it. Const methods may run on several threads at once. `tables` is always all of the
// store's, and a `member` is a position in the group.
class SpilledRows {
 public:
  struct MemberSpec {
    size_t table;
    bool evicts;  // The index then has the dates of its rows.
  };

  // Some ids' records on their way from the file.
  struct Fetch {
    struct Entry {
      Id id;
      uint64_t offset;
    };

    std::vector<Entry> entries;
    Buffer<char> records;
  };

  // Where one member's rows were at one moment. The extents must be held while it is read.
  struct Frozen {
    // Calls visit(id, row) for each, in no useful order. The row is not aligned.
    void read(const SpillFile& file, const std::function<void(Id, const char*)>& visit,
              const Poll& poll) const;

    size_t rows;
    size_t record_bytes;
    size_t row_offset;
    std::vector<uint64_t> extents;
    std::vector<bool> live;  // By slot.
  };

  // `file` must outlive this object.
  SpilledRows(SpillFile& file, std::span<const Table> tables, std::span<const MemberSpec> members);

  static size_t record_bytes(std::span<const Table> tables, std::span<const MemberSpec> members);

  size_t members() const { return members_.size(); }
  size_t table(size_t member) const { return members_[member].table; }
  size_t ids() const { return ids_; }
  size_t rows(size_t member) const { return members_[member].rows; }
  size_t memory_bytes() const;

  // Moves the ids' rows from their tables, which may have no snapshot, to the file. The ids must be
  // distinct. If it throws CannotSpill, the rest of them have stayed.
  void move_out(std::span<Table> tables, std::span<const Id> ids);
  // Adds to `fetch` those of the ids that are here.
  void locate(std::span<const Id> ids, Fetch& fetch) const;
  // Appends the reads that fill the records of `fetch`.
  void add_reads(Fetch& fetch, std::vector<ScatterReader::Read>& reads) const;
  // Moves the rows that have been read into their tables, except those that have left their place
  // meanwhile. Returns the number of ids moved. Throws Error if a record is damaged.
  size_t move_in(std::span<Table> tables, const Fetch& fetch);
  // Throws CannotSpill, or Error if a record is damaged.
  void compact();

  Frozen freeze(size_t member) const;
  // Removes the member's row, if it is here. Returns whether it was.
  bool remove(size_t member, Id id);
  void clear(size_t member);

  // These are for a member that evicts.
  size_t rows_in(size_t member, size_t partition) const {
    return members_[member].partition_rows[partition - partitions_.first];
  }
  std::optional<uint64_t> date_of(size_t member, Id id) const;
  void for_each_date(size_t member, const Range& neighbours,
                     const std::function<void(const RowAge&)>& visit) const;

 private:
  static constexpr uint64_t kNoExtent = UINT64_MAX;

  struct Member {
    size_t table;
    size_t offset;               // Of its row in a record.
    size_t bytes;                // Of its row.
    std::optional<size_t> date;  // Which of the index's dates is its row's.
    size_t rows = 0;
    std::vector<bool> live;  // By slot: the record there is current, and has its row.
    std::vector<uint32_t> partition_rows;
    Buffer<uint32_t> numbers;  // Scratch.
  };
  struct Extent {
    uint64_t offset = kNoExtent;
    uint32_t live = 0;  // The number of its current records.
  };

  size_t stripe_of(Id id) const {
    return (partition_of(id) - partitions_.first) / stripe_partitions_;
  }
  SpillIndex& index_of(Id id) { return stripes_[stripe_of(id)]; }
  const SpillIndex& index_of(Id id) const { return stripes_[stripe_of(id)]; }
  uint64_t offset_of(uint32_t slot) const {
    return extents_[slot / per_extent_].offset + slot % per_extent_ * record_bytes_;
  }
  void open_extent();
  size_t room();
  uint32_t append(const char* records, size_t count);
  void move_out_some(std::span<Table> tables, std::span<const Id> ids);
  void set_live(Member& member, Id id, uint32_t slot, bool live);
  void release(uint32_t slot);
  void free_if_dead(size_t extent);
  bool is_wasteful() const;
  void find_emptier_extent();
  void clean(size_t extent);

  SpillFile& file_;
  Range partitions_;
  size_t stripe_partitions_;
  size_t record_bytes_;
  size_t per_extent_;
  std::vector<Member> members_;
  std::vector<SpillIndex> stripes_;
  size_t ids_ = 0;

  std::vector<Extent> extents_;
  std::vector<size_t> unused_;  // The entries of `extents_` that have none.
  std::optional<size_t> open_;  // The one that is appended to.
  size_t appended_ = 0;         // Its records, dead ones included.
  Buffer<char> pages_;          // Its last page, which the next append writes again.
  size_t next_to_clean_ = 0;

  Buffer<char> records_;  // Scratch.
  Buffer<Id> moving_;
  Buffer<float*> rows_;
};

}  // namespace oarlock
