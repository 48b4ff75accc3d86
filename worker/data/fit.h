#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "worker/data/options.h"
#include "worker/data/record.h"
#include "worker/data/schema.h"

namespace oarlock {

// Fits `standardize` or `range`. It adds row by row, so its bits do not depend on how the rows
// are cut into blocks or files.
class TransformFit {
 public:
  void add(const RecordBlock& block);
  // Sets the schema's shift and factor.
  void finish(Transform transform, Schema& schema) const;

 private:
  // Sums are of the distance from the first value, so a large mean does not drown the variance.
  struct Column {
    void add(double value);

    uint64_t count = 0;
    double first = 0;
    double sum = 0;
    double squares = 0;
    double least = std::numeric_limits<double>::infinity();
    double most = -std::numeric_limits<double>::infinity();
  };

  std::vector<Column> columns_;
};

}  // namespace oarlock
