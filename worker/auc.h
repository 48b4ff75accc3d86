#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace oarlock {

// The area under the ROC curve, in bounded memory. It is exact for up to `most_scores` distinct
// scores. Beyond that, scores lose as few low bits as it takes, and those that then agree are ties.
// The result does not depend on the order of the samples.
class Auc {
 public:
  explicit Auc(size_t most_scores = size_t{1} << 18) : most_scores_(most_scores) {}

  void add(float score, bool positive);

  // Nothing unless both classes were seen.
  std::optional<double> value();

 private:
  struct Bin {
    uint32_t key;
    uint64_t negatives;
    uint64_t positives;
  };

  void compact();

  size_t most_scores_;
  uint32_t mask_ = UINT32_MAX;
  std::vector<Bin> bins_;
};

}  // namespace oarlock
