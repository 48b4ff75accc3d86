#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "common/core/file.h"

namespace oarlock {

// The exact area under the ROC curve, in bounded memory. Beyond `most_scores` distinct scores, it
// spills them to sorted files in $TMPDIR, at 24 bytes a score. An OutputMetrics owns it. For one
// thread at a time.
class Auc {
 public:
  explicit Auc(size_t most_scores = size_t{1} << 18) : most_scores_(most_scores) {}

  void add(float score, bool positive, double weight = 1);

  // Nothing unless both classes have some weight.
  std::optional<double> value();

 private:
  struct Bin {
    uint64_t key;
    double negatives;
    double positives;
  };

  void compact();
  void spill();

  size_t most_scores_;
  std::vector<Bin> bins_;
  std::vector<std::unique_ptr<MappedFile>> runs_;
};

}  // namespace oarlock
