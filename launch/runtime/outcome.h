#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/core/metrics.h"

namespace oarlock {

// Of training, or of an evaluation.
struct Outcome {
  // The checkpoint that a run with early stopping stands for.
  struct Best {
    uint64_t step;
    std::string metric;
    double value;
  };

  uint64_t step = 0;
  uint64_t samples = 0;
  double samples_per_second = 0;
  std::optional<Metrics> valid;  // Of the best checkpoint, if there is one.
  std::optional<Best> best;
};

}  // namespace oarlock
