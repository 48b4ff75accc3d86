#pragma once

#include <cstdint>

namespace oarlock {

// The steps that a model had already been trained for when a run was warm-started from it.
struct PriorSteps {
  uint64_t all = 0;  // Added to the run's step to give a table row's date.
  // The steps that the dense and the table optimizer's state has seen, for Adam's bias correction.
  uint64_t dense = 0;
  uint64_t tables = 0;
};

}  // namespace oarlock
