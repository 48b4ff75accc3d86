#pragma once

#include <cstddef>
#include <cstdint>

#include "common/core/random.h"

namespace oarlock {

inline constexpr size_t kDefaultShuffleBuffer = size_t{1} << 16;
inline constexpr uint64_t kShuffleBlockRows = 16;

// Which rows each step trains on. An epoch uses each row exactly once. It is cut into windows of
// about `shuffle_buffer` rows; each takes blocks of kShuffleBlockRows neighbours from all over the
// data, and shuffles their rows. The order is an immutable value that each worker builds for
// itself, and threads may share it.
class SampleOrder {
 public:
  // A `shuffle_buffer` of 0 or 1 keeps the order of the files. With `coarse` a window has only 32
  // blocks, as in the runs whose checkpoints began at version 1.
  SampleOrder(uint64_t rows, size_t batch, uint64_t seed, size_t shuffle_buffer,
              bool coarse = false);

  uint64_t steps_per_epoch() const;
  // Steps count from 0, over all epochs. The last batch of an epoch may be short.
  size_t batch_rows(uint64_t step) const;
  // Writes the rows at positions [first, first + count) of that step's batch. A pure function of
  // its arguments that costs the same at any step.
  void rows_of(uint64_t step, size_t first, size_t count, uint64_t* out) const;

 private:
  uint64_t rows_;
  size_t batch_;
  uint64_t windows_;  // In an epoch. 0: no shuffling.
  bool coarse_;
  RandomStream random_;
};

}  // namespace oarlock
