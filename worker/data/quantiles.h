#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace oarlock {

// Cuts a stream of numbers into buckets of about equal counts. It keeps an even sample of a fixed
// size, which depends on the numbers and their order alone. TransformFit owns one for each bucketed
// column. Not thread-safe.
class Quantiles {
 public:
  static constexpr size_t kSample = size_t{1} << 16;

  void add(double value);
  // The least value of each bucket but the first, ascending. Equal values stay together, and one
  // that would fill a bucket gets its own.
  std::vector<double> boundaries(size_t buckets) const;

 private:
  std::vector<double> sample_;
  uint64_t seen_ = 0;
};

}  // namespace oarlock
