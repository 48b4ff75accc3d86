#include "common/formats/evaluation_options.h"

#include "common/core/limits.h"

namespace oarlock {

uint64_t EvaluationOptions::period(uint64_t steps_per_epoch) const {
  if (every_epochs > limits::kSteps / steps_per_epoch) return 0;
  return every_steps + every_epochs * steps_per_epoch;
}

EvaluationOptions parse_evaluation(Settings& s, std::span<const std::string_view> metrics) {
  EvaluationOptions options;
  options.patience = s.whole("train.early_stopping", 0, 0, limits::kSteps);
  options.every_steps = s.whole("train.eval_every_steps", 0, 0, limits::kSteps);
  options.keeps_best = options.patience > 0 || s.has("train.early_stopping_metric");
  const bool implied = options.keeps_best && options.every_steps == 0;
  options.every_epochs =
      s.whole("train.eval_every_epochs", implied ? 1 : 0, implied ? 1 : 0, limits::kSteps);
  if (options.every_steps > 0 && options.every_epochs > 0) {
    throw s.error("train.eval_every_steps", "and train.eval_every_epochs are both set; keep one");
  }
  if (!options.keeps_best) return options;
  options.metric = metrics[s.choice("train.early_stopping_metric", 0, metrics)];
  options.min_delta = s.number("train.early_stopping_delta", 0, kNotNegative);
  return options;
}

}  // namespace oarlock
