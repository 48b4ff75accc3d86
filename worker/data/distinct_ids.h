#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/core/ids.h"

namespace oarlock {

// Estimates how many different ids there are, usually within 1%, in 64 KiB (HyperLogLog). `oarlock
// check` keeps one for each input and table. Not thread-safe.
class DistinctIds {
 public:
  void add(std::span<const Id> ids);
  void add(const DistinctIds& other);
  uint64_t estimate() const;

 private:
  static constexpr int kBits = 16;

  std::vector<uint8_t> ranks_ = std::vector<uint8_t>(size_t{1} << kBits);
};

}  // namespace oarlock
