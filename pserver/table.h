#pragma once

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
#include "pserver/row_index.h"

namespace oarlock {

class TableSnapshot;

// Rows are mostly short, and a call to memcpy would cost more than the copy.
inline void copy_row(const float* from, size_t dim, float* to) {
  size_t i = 0;
  for (; i + 8 <= dim; i += 8) std::memcpy(to + i, from + i, 8 * sizeof(float));
  if (dim - i >= 4) std::memcpy(to + i, from + i, 4 * sizeof(float)), i += 4;
  if (dim - i >= 2) std::memcpy(to + i, from + i, 2 * sizeof(float)), i += 2;
  if (i < dim) to[i] = from[i];
}

// One shard's rows of one sparse table. A row is [planes, dim]: weights next to optimizer state.
// It grows on demand. Every id given to it must lie in its partitions. Const methods may run on
// several threads at once.
class Table {
 public:
  Table(const TableSpec& spec, uint64_t seed, size_t planes, const Range& partitions);

  const TableSpec& spec() const { return spec_; }
  size_t planes() const { return planes_; }
  size_t rows() const { return rows_; }
  size_t bytes() const;  // Of the rows and the index.

  // Writes [ids, dim] weights. An id without a row reads as its initial values; none is created.
  // If given, `numbers` gets each id's row number, or RowIndex::kAbsent.
  void read(std::span<const Id> ids, float* weights, uint32_t* numbers = nullptr,
            bool absent_as_zeros = false) const;

  // Gives each id's row, creating those that are absent. The pointers last until the next call.
  // `known` and `weights` may hold what a read of the same ids gave, which saves looking them up
  // and drawing their initial values again. With a snapshot, it may wait for room for old rows.
  void find_or_create(std::span<const Id> ids, Buffer<float*>& rows,
                      const uint32_t* known = nullptr, const float* weights = nullptr);

  // Keeps `snapshot` true until it is released. Pointers to rows that were given before are void.
  void set_snapshot(std::shared_ptr<TableSnapshot> snapshot) { snapshot_ = std::move(snapshot); }
  bool has_snapshot() const;

  struct Entry {
    Id id;
    const float* row;
  };
  // Calls `visit` for each of the table's partitions in turn, with its rows in ascending order of
  // id. For inspection: it lists the whole table at once, where a TableSnapshot goes by pieces.
  void for_each_partition(const std::function<void(std::span<const Entry>)>& visit) const;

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
  const float* row(size_t number) const {
    return slabs_[number >> slab_shift_].data() + (number & ((1U << slab_shift_) - 1)) * width_;
  }
  void add_row(Id id, const float* initial);

  TableSpec spec_;
  InitialValues initial_;
  size_t planes_;
  size_t width_;
  Range partitions_;
  int stripe_shift_;
  int slab_shift_;
  std::array<RowIndex, kStripes> stripes_;
  std::vector<Buffer<float>> slabs_;
  size_t rows_ = 0;
  std::shared_ptr<TableSnapshot> snapshot_;
  // Scratch for find_or_create.
  Buffer<uint32_t> numbers_;
  Buffer<uint32_t> unknown_;
};

}  // namespace oarlock
