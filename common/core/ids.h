#pragma once

// Sparse ids: how text becomes one, and where one lives. Stored models depend on all of this, so
// none of it may change.

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace oarlock {

using Id = uint64_t;

// XXH3, 64 bits, seed 0, of the bytes of `text`.
Id hash_text(std::string_view text);

// A one-to-one scrambling of an id (SplitMix64's finaliser). Ids travel in ascending order of their
// keys, so the ids of one partition, and of one shard, lie side by side.
constexpr uint64_t key_of(Id id) {
  id = (id ^ (id >> 30)) * 0xbf58476d1ce4e5b9;
  id = (id ^ (id >> 27)) * 0x94d049bb133111eb;
  return id ^ (id >> 31);
}

inline constexpr int kPartitionBits = 10;
inline constexpr size_t kPartitions = size_t{1} << kPartitionBits;

constexpr size_t partition_of_key(uint64_t key) { return key >> (64 - kPartitionBits); }
constexpr size_t partition_of(Id id) { return partition_of_key(key_of(id)); }

}  // namespace oarlock
