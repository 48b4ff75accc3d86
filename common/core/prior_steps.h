#pragma once

#include <cstdint>

namespace oarlock {

// Where the counts stood when a run began from another's model.
struct PriorSteps {
  uint64_t all = 0;  // For the rows' dates.
  // Those that the optimizer's state has seen, for Adam's corrections.
  uint64_t dense = 0;
  uint64_t tables = 0;
};

}  // namespace oarlock
