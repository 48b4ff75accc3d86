#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "common/core/buffer.h"
#include "common/core/layout.h"
#include "common/core/parameters.h"
#include "common/core/row_shape.h"
#include "pserver/table/row_index.h"
#include "pserver/table/row_uses.h"

namespace oarlock {

class TableSnapshot;

// An upper bound on a row's memory, including its share of the index.
inline size_t row_bytes(const RowShape& shape, size_t dim) {
  return shape.floats(dim) * sizeof(float) + RowIndex::kMostBytesPerId;
}

// One shard's rows of one sparse table. It grows on demand. Every id given to it must lie in its
// partitions. A Store owns it, and changes it from one thread at a time. Const methods may run on
// several threads at once.
class Table {
 public:
  // A table that may spill is given its share of the memory. It counts the uses of its rows, and
  // takes memory in smaller steps.
  Table(const TableSpec& spec, uint64_t seed, const RowShape& shape, const Range& partitions,
        size_t spill_share = 0);

  const TableSpec& spec() const { return spec_; }
  const RowShape& shape() const { return shape_; }
  const Range& partitions() const { return partitions_; }
  size_t planes() const { return shape_.planes; }
  size_t width() const { return width_; }
  size_t rows() const { return places_ - free_.size() - dead_; }
  // An upper bound on the memory of the rows and the index. A removed row's place is kept for the
  // next new row.
  size_t bytes() const { return places_ * row_bytes(shape_, spec_.dim); }
  // What `rows` new rows would add to `bytes()`.
  size_t growth(size_t rows) const {
    return (rows - std::min(rows, free_.size())) * row_bytes(shape_, spec_.dim);
  }

  // Null if the id has no row.
  const float* find(Id id) const;
  // Each id's row number, or RowIndex::kAbsent.
  void find(std::span<const Id> ids, uint32_t* numbers) const;

  // Writes [ids, dim] weights. An id without a row reads as its initial values; none is created.
  // If given, `numbers` gets each id's row number, or RowIndex::kAbsent.
  void read(std::span<const Id> ids, float* weights, uint32_t* numbers = nullptr,
            bool absent_as_zeros = false) const;

  // Gives each id's row, creating those that are absent. The pointers last until the next call.
  // `known` and `weights` may hold what a read of the same ids gave, which saves looking them up
  // and drawing their initial values again. With a snapshot, it may wait for room for old rows.
  void find_or_create(std::span<const Id> ids, Buffer<float*>& rows,
                      const uint32_t* known = nullptr, const float* weights = nullptr);

  // Creates rows for ids that have none, and leaves all their values to the caller. The pointers
  // and the rows' numbers last until the next call that changes the table.
  std::span<const uint32_t> adopt(std::span<const Id> ids, Buffer<float*>& rows);

  // The ids must be distinct, and have rows. With a snapshot the rows must be dated, and it may
  // wait for room for old rows.
  void remove(std::span<const Id> ids);

  // The number of rows in a partition. Only a table of dated rows keeps count.
  size_t rows_in(size_t partition) const { return partition_rows_[partition - partitions_.first]; }
  uint64_t date(const float* row) const { return RowShape::date_in(row + width_ - 2); }
  void set_date(float* row, uint64_t date) const {
    std::ranges::copy(RowShape::date_floats(date), row + width_ - 2);
  }
  uint64_t today() const { return today_; }  // The date of new rows.
  void set_today(uint64_t date) { today_ = date; }

  // Keeps `snapshot` true until it is released. Pointers to rows that were given before are void.
  void set_snapshot(std::shared_ptr<TableSnapshot> snapshot) { snapshot_ = std::move(snapshot); }
  // Lets go of a released snapshot, and finishes the removals that it held up.
  void drop_released_snapshot();
  bool has_snapshot() const;

  struct Entry {
    Id id;
    const float* row;
  };
  // The partitions that share a stripe of the index with `partition`, and so are listed together.
  Range neighbours(size_t partition) const;
  // Says that those partitions will have so many rows. The table must have no snapshot.
  void reserve(const Range& neighbours, size_t rows) {
    stripes_[stripe_of(neighbours.first)].reserve(rows);
  }
  // Calls `visit` with each row of the partitions `neighbours`, in no useful order.
  void for_each_row(const Range& neighbours, const std::function<void(Entry)>& visit) const;

  const float* row(size_t number) const {
    return slabs_[number >> slab_shift_].data() + (number & ((1U << slab_shift_) - 1)) * width_;
  }
  [[gnu::always_inline]] void prefetch_row(size_t number) const {
    __builtin_prefetch(row(number));
    __builtin_prefetch(row(number) + width_ - 1);
  }

  // The rest is for a table that may spill. `find_or_create` counts as a use.
  RowUses& uses(uint32_t number) { return uses_[number]; }
  RowUses uses(uint32_t number) const { return uses_[number]; }
  std::span<RowUses> all_uses() { return uses_; }
  size_t used_bytes() const { return rows() * row_bytes(shape_, spec_.dim); }
  // Calls visit(id, uses) for about that share of the rows, going on from where it last stopped.
  // This and `shrink` need a table without a snapshot.
  void sweep(double share, const std::function<void(Id, RowUses&)>& visit);
  // Gives up the places of removed rows, so that `bytes()` is `used_bytes()`. Rows get new numbers.
  void shrink();

 private:
  friend class TableSnapshot;

  // The index is cut by partition into stripes that grow apart, so that growth never holds two
  // copies of the whole.
  static constexpr size_t kStripes = 16;

  size_t stripe_of(size_t partition) const {
    return (partition - partitions_.first) >> stripe_shift_;
  }
  size_t stripe_of_key(uint64_t key) const { return stripe_of(partition_of_key(key)); }
  [[gnu::always_inline]] void prefetch(Id id) const {
    stripes_[stripe_of_key(key_of(id))].prefetch(key_of(id));
  }
  float* own_row(size_t number) { return const_cast<float*>(row(number)); }
  // A snapshot reads the index, so while there is one a removed row stays in it, marked.
  // The mark takes the place of the upper half of the row's date, which is never negative.
  static constexpr float kDeadMark = -1;
  void mark_dead(uint32_t number) { own_row(number)[width_ - 2] = kDeadMark; }
  bool is_dead(uint32_t number) const { return dead_ > 0 && row(number)[width_ - 2] == kDeadMark; }
  // What the index has found, or kAbsent for a dead row.
  uint32_t unless_dead(uint32_t number) const {
    return number != RowIndex::kAbsent && is_dead(number) ? RowIndex::kAbsent : number;
  }
  uint32_t number_of(Id id) const {
    const uint64_t key = key_of(id);
    return unless_dead(stripes_[stripe_of_key(key)].find(id, key));
  }
  uint32_t next_place() const { return free_.empty() ? places_ : free_[free_.size() - 1]; }
  void take_place();
  void place_rows(std::span<const Id> ids, Buffer<float*>& rows, const uint32_t* known,
                  const auto& initialize);
  void erase(Id id);

  TableSpec spec_;
  InitialValues initial_;
  RowShape shape_;
  size_t width_;
  Range partitions_;
  int stripe_shift_;
  int slab_shift_;
  std::array<RowIndex, kStripes> stripes_;
  std::vector<Buffer<float>> slabs_;
  size_t places_ = 0;  // The places for rows in the slabs, free ones included.
  Buffer<uint32_t> free_;
  size_t dead_ = 0;
  Buffer<Id> marked_;  // The dead rows' ids, and some that have come back since.
  std::vector<uint32_t> partition_rows_;
  uint64_t today_ = 0;
  std::shared_ptr<TableSnapshot> snapshot_;
  bool counts_uses_;
  std::vector<RowUses> uses_;  // By place.
  size_t sweep_stripe_ = 0;
  size_t sweep_slot_ = 0;
  // Scratch for find_or_create.
  Buffer<uint32_t> numbers_;
  Buffer<uint32_t> unknown_;
};

}  // namespace oarlock
