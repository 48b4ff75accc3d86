#pragma once

#include <span>
#include <vector>

#include "common/core/buffer.h"
#include "common/core/shared.h"
#include "common/formats/checkpoint.h"
#include "worker/graph/feed.h"

namespace oarlock {

// A checkpoint's weights, for scoring. Dense parameters are loaded; tables stay mapped.
class StoredParameters {
 public:
  // Holds the rows of one `read`.
  struct Rows {
    std::vector<Buffer<float>> tables;
    ParameterView view;
  };

  // The references must outlive this object.
  StoredParameters(const Checkpoint& checkpoint, const ParameterSpecs& specs);

  // An id without a row reads as zeros, unless its table is bounded. Thread-safe.
  void read(std::span<const Array<Id>> ids, Rows& rows) const;

 private:
  const ParameterSpecs& specs_;
  Buffer<float> dense_;
  std::vector<StoredRows> partitions_;  // [tables, kPartitions]
};

}  // namespace oarlock
