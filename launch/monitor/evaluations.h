#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/core/file.h"

namespace oarlock {

// A line of the run's history.
struct Evaluation {
  uint64_t step = 0;
  std::optional<double> train_loss;  // The mean since the line before.
  std::map<std::string, double> valid;
  std::map<std::string, double> unseen_ids_by_table;
};

// Follows RUN/metrics.jsonl as it grows.
class EvaluationFeed {
 public:
  explicit EvaluationFeed(const Path& run);

  // Those of later steps than any before.
  std::vector<Evaluation> take();
  const std::optional<Evaluation>& latest() const { return latest_; }

 private:
  Path path_;
  uint64_t offset_ = 0;
  std::optional<Evaluation> latest_;
};

}  // namespace oarlock
