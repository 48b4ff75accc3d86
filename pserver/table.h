#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "common/core/buffer.h"
#include "common/core/layout.h"
#include "common/core/parameters.h"
#include "pserver/row_index.h"

namespace oarlock {

// One shard's rows of one sparse table. A row is [planes, dim]: weights next to optimizer state.
// It grows on demand. Every id given to it must lie in its partitions. Const methods may run on
// several threads at once.
class Table {
 public:
  Table(const TableSpec& spec, uint64_t seed, size_t planes, const Range& partitions);

  const TableSpec& spec() const { return spec_; }
  size_t planes() const { return planes_; }
  size_t rows() const { return rows_; }

  // Writes [ids, dim] weights. An id without a row reads as its initial values; none is created.
  // If given, `numbers` gets each id's row number, or RowIndex::kAbsent.
  void read(std::span<const Id> ids, float* weights, uint32_t* numbers = nullptr,
            bool absent_as_zeros = false) const;

  // Gives each id's row, creating those that are absent. The pointers last until the next call.
  // `known` and `weights` may hold what a read of the same ids gave, which saves looking them up
  // and drawing their initial values again.
  void find_or_create(std::span<const Id> ids, Buffer<float*>& rows,
                      const uint32_t* known = nullptr, const float* weights = nullptr);

  struct Entry {
    Id id;
    const float* row;
  };
  // Calls `visit` for each of the table's partitions in turn, with its rows in ascending order of
  // id. Needs about one more byte of memory for each row.
  void for_each_partition(const std::function<void(std::span<const Entry>)>& visit) const;

 private:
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
  // Scratch for find_or_create.
  Buffer<uint32_t> numbers_;
  Buffer<uint32_t> unknown_;
};

}  // namespace oarlock
