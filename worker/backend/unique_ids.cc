#include "worker/backend/unique_ids.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "common/core/error.h"
#include "common/core/limits.h"

namespace oarlock {

bool UniqueIds::repeats(std::span<const std::span<const Id>> lists) const {
  return lists.size() == 1 && !last_.empty() &&
         std::ranges::equal(lists[0], slots_, {}, {}, [&](uint32_t slot) { return last_[slot]; });
}

Array<Id> UniqueIds::find(std::span<const std::span<const Id>> lists) {
  size_t total = 0;
  for (const std::span<const Id> ids : lists) total += ids.size();
  if (total > limits::kIdsPerStep) {
    throw InputError("a step looks up {} ids in one table, and the limit is {}; lower train.batch",
                     total, limits::kIdsPerStep);
  }
  // Scripts often look the same ids up in one table after another.
  if (repeats(lists)) return last_;
  last_ = {};
  constexpr uint32_t kEmpty = UINT32_MAX;
  const size_t mask = std::bit_ceil(2 * total + 1) - 1;
  hashed_.assign(mask + 1, kEmpty);
  slots_.resize(total);
  seen_.resize(total);
  if (total > 0) seen_[0] = 0;  // An empty place reads it, and masks it away.

  uint32_t* const hashed = hashed_.data();
  Id* const seen = seen_.data();
  uint32_t* slot = slots_.data();
  uint32_t count = 0;
  // A branch on whether an id is new would be unpredictable, so a mask of all ones or 0 says
  // whether its place in the hash table is empty. GCC would make a branch of a comparison.
  static_assert(limits::kIdsPerStep <= INT32_MAX);
  const auto empty_at = [&](size_t at) {
    return static_cast<uint64_t>(int64_t{static_cast<int32_t>(hashed[at])} >> 63);
  };
  for (const std::span<const Id> ids : lists) {
    for (const Id id : ids) {
      size_t at = key_of(id) & mask;
      while (((seen[hashed[at] & ~empty_at(at)] ^ id) & ~empty_at(at)) != 0) at = (at + 1) & mask;
      const auto is_new = static_cast<uint32_t>(empty_at(at));
      seen[count] = id;
      *slot++ = hashed[at] = (hashed[at] & ~is_new) | (count & is_new);
      count += is_new & 1;
    }
  }
  seen_.resize(count);
  return last_ = sort_seen();
}

// Returns `seen_` sorted by key, and renumbers `slots_` to match.
Array<Id> UniqueIds::sort_seen() {
  // Keys are evenly spread, so counting by their top bits leaves an insertion sort little to do.
  const size_t count = seen_.size();
  const int shift = 63 - std::bit_width(count);
  Buffer<uint32_t>& next = hashed_;
  next.assign((size_t{1} << (64 - shift)) + 1, 0);
  keys_.resize(count);
  for (size_t i = 0; i < count; ++i) ++next[((keys_[i] = key_of(seen_[i])) >> shift) + 1];
  std::partial_sum(next.begin(), next.end(), next.begin());
  sorted_.resize(count);
  for (uint32_t i = 0; i < count; ++i) sorted_[next[keys_[i] >> shift]++] = {keys_[i], i};
  // One branchless pass of bubble sort orders the pairs, which are most of what is out of order.
  Distinct largest = count > 0 ? sorted_[0] : Distinct();
  for (size_t i = 1; i < count; ++i) {
    const Distinct other = sorted_[i];
    const uint64_t swaps = other.key < largest.key ? UINT64_MAX : 0;
    const Distinct change{(other.key ^ largest.key) & swaps,
                          (other.arrival ^ largest.arrival) & static_cast<uint32_t>(swaps)};
    sorted_[i - 1] = {largest.key ^ change.key, largest.arrival ^ change.arrival};
    largest = {other.key ^ change.key, other.arrival ^ change.arrival};
  }
  if (count > 0) sorted_[count - 1] = largest;
  for (size_t i = 1; i < count; ++i) {
    for (size_t j = i; j > 0 && sorted_[j - 1].key > sorted_[j].key; --j) {
      std::swap(sorted_[j - 1], sorted_[j]);
    }
  }

  const std::shared_ptr<Buffer<Id>> ids = results_.take();
  ids->resize(count);
  Buffer<uint32_t>& rank = hashed_;
  for (uint32_t i = 0; i < count; ++i) {
    (*ids)[i] = seen_[sorted_[i].arrival];
    rank[sorted_[i].arrival] = i;
  }
  for (uint32_t& slot : slots_) slot = rank[slot];
  return Array<Id>(ids);
}

}  // namespace oarlock
