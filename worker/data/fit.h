#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "worker/data/options.h"
#include "worker/data/quantiles.h"
#include "worker/data/record.h"
#include "worker/data/schema.h"

namespace oarlock {

// Whether `transform` takes a shift and a factor from the training rows.
inline bool is_fitted(Transform transform) {
  return transform == Transform::kStandardize || transform == Transform::kRange ||
         transform == Transform::kUndecided;
}

// Fits `standardize`, `range` and buckets. It adds row by row, so its bits do not depend on how the
// rows are cut into blocks or files. It lives within one `build_cache` call, and must be given the
// blocks in order, by one thread at a time.
class TransformFit {
 public:
  // `schema` has its columns by the time of the first block. `inherited` may be null.
  TransformFit(const DataOptions& options, Schema& schema, const Schema* inherited)
      : options_(options), schema_(schema), inherited_(inherited) {}

  void add(const RecordBlock& block);
  // Sets the schema's shift, factor and boundaries.
  void finish();

 private:
  // Sums are of the distance from the first value, so a large mean does not drown the variance.
  struct Column {
    void add(double value);

    uint64_t count = 0;
    bool binary = true;  // Each value is 0 or 1.
    double first = 0;
    double sum = 0;
    double squares = 0;
    double least = std::numeric_limits<double>::infinity();
    double most = -std::numeric_limits<double>::infinity();
  };

  Transform transform_of(size_t dense) const;
  void fit_dense(size_t index);
  void scale_items();
  // Each `inherit_` method copies what the earlier model fitted for a column, and returns whether
  // there was any.
  bool inherit_dense(size_t index);
  bool inherit_buckets(size_t index);

  const DataOptions& options_;
  Schema& schema_;
  const Schema* inherited_;
  bool bytes_ = false;           // The dense values are stored as uint8.
  std::vector<Column> columns_;  // Empty if no dense column is fitted.
  std::vector<Quantiles> bucketed_;
};

}  // namespace oarlock
