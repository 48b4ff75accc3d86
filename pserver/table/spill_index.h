#pragma once

#include <cstring>
#include <optional>

#include "common/core/buffer.h"
#include "common/core/ids.h"

namespace oarlock {

// Maps the ids of spilled rows to their slots in a file, and to some dates. An entry has 12 bytes,
// and 5 more for each date. Entries lie in the order of their hashes, each at or after the place
// that its hash names. That keeps searches short, although the array is 85 to 90% full. A
// SpilledRows owns one for each stripe. Const methods may run on several threads at once.
class SpillIndex {
 public:
  static constexpr size_t kDateBytes = 5;
  static constexpr uint64_t kLatestDate = (uint64_t{1} << 8 * kDateBytes) - 1;

  // An upper bound on what an id takes while the index grows.
  static constexpr double bytes_per_id(size_t dates) {
    return static_cast<double>(entry_bytes(dates)) / kLeastLoad;
  }

  explicit SpillIndex(size_t dates) : stride_(entry_bytes(dates)) {}

  size_t size() const { return size_; }
  size_t bytes() const { return entries_.size(); }

  [[gnu::always_inline]] void prefetch(Id id) const {
    const char* first = entries_.data() + home(hash_of(id)) * stride_;
    __builtin_prefetch(first);
    if (first != nullptr) __builtin_prefetch(first + kAlignment);
  }

  // A place is valid until the next insertion or erasure.
  std::optional<size_t> find(Id id) const;
  // The id must be absent.
  size_t insert(Id id, uint32_t slot);
  void erase(size_t place);

  uint32_t slot(size_t place) const { return load<uint32_t>(place, sizeof(uint64_t)); }
  void set_slot(size_t place, uint32_t slot) {
    std::memcpy(at(place) + sizeof(uint64_t), &slot, sizeof(slot));
  }
  uint64_t date(size_t place, size_t which) const {
    return load<uint64_t, kDateBytes>(place, entry_bytes(which));
  }
  void set_date(size_t place, size_t which, uint64_t date) {
    std::memcpy(at(place) + entry_bytes(which), &date, kDateBytes);
  }

  // Calls visit(id, place) for each entry, in no useful order.
  template <typename Visit>
  void for_each(const Visit& visit) const {
    for (size_t place = 0; place < places(); ++place) {
      if (!is_free(place)) visit(id_of(hash(place)), place);
    }
  }

 private:
  static constexpr double kLeastLoad = 0.85;
  static constexpr double kMostLoad = 0.9;
  static constexpr uint64_t kFactor = 0x9e3779b97f4a7c15;
  static constexpr uint64_t kInverseFactor = 0xf1de83e19937733d;
  static_assert(kFactor * kInverseFactor == 1);

  static constexpr size_t entry_bytes(size_t dates) {
    return sizeof(uint64_t) + sizeof(uint32_t) + dates * kDateBytes;
  }
  // One-to-one, and unlike key_of: ids come sorted by parts of their keys, and would pile up.
  static constexpr uint64_t hash_of(Id id) { return mixed(id * kFactor) * kFactor; }
  static constexpr Id id_of(uint64_t hash) { return mixed(hash * kInverseFactor) * kInverseFactor; }
  static constexpr uint64_t mixed(uint64_t bits) { return bits ^ (bits >> 32); }

  template <typename T, size_t kBytes = sizeof(T)>
  T load(size_t place, size_t offset) const {
    T value = 0;
    std::memcpy(&value, entries_.data() + place * stride_ + offset, kBytes);
    return value;
  }
  char* at(size_t place) { return entries_.data() + place * stride_; }
  // A free place is all ones, so it ends any search. The last place is always free.
  uint64_t hash(size_t place) const { return load<uint64_t>(place, 0); }
  bool is_free(size_t place) const { return slot(place) == UINT32_MAX; }
  size_t places() const { return entries_.size() / stride_; }
  size_t home(uint64_t hash) const { return (__uint128_t{hash} * homes_) >> 64; }
  size_t first_not_below(uint64_t wanted) const;
  void rebuild(size_t homes);

  size_t stride_;
  Buffer<char> entries_;
  size_t homes_ = 0;  // Some places lie beyond these, for the entries that are pushed there.
  size_t size_ = 0;
};

}  // namespace oarlock
