#pragma once

#include <memory>
#include <mutex>

#include "common/core/error.h"
#include "worker/data/dataset.h"
#include "worker/data/sample_order.h"
#include "worker/node/negatives.h"

namespace oarlock {

struct TrainerOptions {
  // The order of all training rows or, with its first step, that of a segment's.
  SampleOrder order(uint64_t rows, uint64_t first_step = 0) const {
    return {rows, batch, seed ^ key_of(first_step), shuffle_buffer, coarse_order};
  }

  size_t batch = 1;
  size_t slices = 1;
  size_t shuffle_buffer = 0;
  uint64_t seed = 0;  // Keys the sample order.
  // Selects SampleOrder's coarse shuffle. A run keeps the order that it began with.
  bool coarse_order = false;
  size_t negatives = 0;  // For a retrieval program: how many each step has, or kAllNegatives.
  uint64_t delay = 0;    // How many steps old the parameters of a gradient are: 0 or 1.
};

class RowsGone : public Error {
 public:
  using Error::Error;
};

// Finds the rows of each step: in one cache that the job passes over in epochs, or in the segments
// of a stream. A NativeWorker owns it. Thread-safe.
class TrainingRows {
 public:
  // The rows of the steps from `first_step` on.
  struct Stretch {
    uint64_t first_step;
    Dataset data;
    SampleOrder order;
    std::unique_ptr<const NegativeSampler> negatives;  // For a retrieval program.
  };

  // If `segments` names a folder, `cache` gives only the schema. `program` must outlive this
  // object.
  TrainingRows(const TrainerOptions& options, const Program& program, const Path& cache,
               Path segments);

  const Binding& binding() const { return binding_; }
  // Throws RowsGone if a stream has no segment for the step.
  std::shared_ptr<const Stretch> of_step(uint64_t step) const;

 private:
  std::shared_ptr<const Stretch> open(const Path& cache, uint64_t first_step) const;

  TrainerOptions options_;
  const Program& program_;
  Path segments_;
  Binding binding_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Stretch> latest_;
};

}  // namespace oarlock
