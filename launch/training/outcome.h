#pragma once

#include <cstdint>
#include <optional>

#include "worker/scorer.h"

namespace oarlock {

// Of training, or of an evaluation.
struct Outcome {
  uint64_t step = 0;
  uint64_t samples = 0;
  double samples_per_second = 0;
  std::optional<Metrics> valid;
};

}  // namespace oarlock
