#pragma once

#include <array>
#include <optional>
#include <vector>

#include "serving/auc.h"
#include "serving/scorer.h"
#include "serving/scoring_batch.h"

namespace oarlock {

// Calls visit(i, weight) for each element of a value of this type.
template <typename Visit>
void for_each_weighted(const Feed& feed, const ValueType& type, const Visit& visit) {
  const size_t width = type.width();
  for (size_t sample = 0, i = 0; sample < feed.samples; ++sample) {
    const double weight = feed.weights.empty() ? 1 : feed.weights[sample];
    const size_t end = feed.first_row(*type.rows, sample + 1) * width;
    for (; i < end; ++i) visit(i, weight);
  }
}

struct WeightedMean {
  void add(double value, double weight) {
    sum += weight * value;
    count += weight;
  }
  void add(const Feed& feed, const Operand& terms) {
    for_each_weighted(feed, *terms.type, [&](size_t i, double w) { add(terms.values[i], w); });
  }
  double value() const { return sum / count; }

  double sum = 0;
  double count = 0;
};

// Compares a program's output, which is what `predict` writes, with its labels. The main loss
// operator says only what kind of label that is. A metric that the output cannot have is left out.
// `evaluate` owns one for each call, and uses it on the calling thread.
class OutputMetrics {
 public:
  // `program` must outlive this object. `next_token` says that each position's label is the token
  // after it.
  OutputMetrics(const Program& program, bool next_token);

  // The nodes that each batch must have computed.
  std::vector<size_t> fetch() const;
  void add(const ScoringBatch& batch);

  double weight() const { return objective_.count; }
  Metrics report();

 private:
  enum class Kind { kNone, kSquared, kLogistic, kSoftmax };
  static constexpr size_t kBins = 20;

  void add_binary(float score, float label, double weight);
  void add_class(std::span<const float> scores, Id label, double weight);

  const Program& program_;
  std::optional<size_t> function_;  // The main loss operator's node.
  Kind kind_ = Kind::kNone;         // kNone too if the output does not have the labels' shape.
  size_t scores_ = 0;               // The nodes that are compared.
  size_t labels_ = 0;
  bool logits_ = false;  // The scores are the loss operator's own input.
  // The scores are the loss operator's input, or the probabilities that it makes of that input.
  bool predicted_ = false;
  bool auxiliary_ = false;  // The objective has further loss operators.

  bool probabilities_ = true;  // All scores so far could be probabilities.
  WeightedMean objective_;
  WeightedMean function_loss_;
  WeightedMean output_loss_;
  WeightedMean correct_;
  Auc auc_;
  WeightedMean mean_score_;
  WeightedMean mean_label_;
  // For each bin of scores, the weighted sum of score minus label.
  std::array<double, kBins> excess_{};
};

}  // namespace oarlock
