#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/formats/manifest.h"
#include "launch/job/job.h"
#include "worker/scorer.h"

namespace oarlock {

Path history_path(const Path& run);

// RUN/metrics.jsonl: a line for each evaluation. Early stopping follows from it alone, so it goes
// the same way through any restart.
class History {
 public:
  struct Standing {
    std::optional<uint64_t> best;  // A step.
    double value = 0;              // Its metric.
    bool out_of_patience = false;
  };

  // Reads what is there, up to any line that is cut or damaged.
  explicit History(const Path& run);

  uint64_t last_step() const { return lines_.empty() ? 0 : lines_.back().step; }
  void forget_after(uint64_t step);
  // For the checkpoint of that manifest, durably. It replaces any lines from that step on.
  void add(const Manifest& manifest, uint64_t steps_per_epoch, const std::optional<Metrics>& valid);
  // Over the evaluations at multiples of `period`, from step `first` on. Throws InputError if they
  // lack the metric.
  Standing standing(const EvaluationOptions& options, uint64_t period, uint64_t first) const;

 private:
  struct Line {
    uint64_t step;
    double loss_sum;
    double loss_count;
    std::map<std::string, double> valid;
    std::string text;
  };

  static Line parse(std::string text);
  void rewrite() const;

  Path path_;
  std::vector<Line> lines_;
};

}  // namespace oarlock
