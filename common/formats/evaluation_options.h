#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "common/formats/settings.h"

namespace oarlock {

// When a run evaluates its model, and which checkpoint it stands for.
struct EvaluationOptions {
  // The steps between two evaluations, or 0 if there are none.
  uint64_t period(uint64_t steps_per_epoch) const;

  uint64_t every_steps = 0;  // At most one of `every_steps` and `every_epochs` is set.
  uint64_t every_epochs = 0;
  bool keeps_best = false;  // The run stands for the checkpoint with the best `metric`.
  // For early stopping: how many evaluations in a row may fail to improve. 0 turns it off.
  uint64_t patience = 0;
  std::string metric = "loss";
  double min_delta = 0;
};

// Reads the [train] keys of evaluation. `metrics` are the names that train.early_stopping_metric
// may have, with the default first.
EvaluationOptions parse_evaluation(Settings& s, std::span<const std::string_view> metrics);

}  // namespace oarlock
