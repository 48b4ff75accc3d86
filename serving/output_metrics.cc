#include "serving/output_metrics.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/graph/layers.h"

namespace oarlock {
namespace {

bool applies(const Node& node, std::string_view op) {
  return node.op != nullptr && node.op->name == op;
}

bool is_sigmoid(const Node& node) {
  return applies(node, "activation") && node.attributes.at("activation") == Attribute("sigmoid");
}

// The input that the loss needs and the output does not.
std::optional<size_t> label_node(const Program& program) {
  const std::vector<bool> for_loss = program.needed_by(std::vector{*program.loss()});
  const std::vector<bool> for_output = program.needed_by(std::vector{*program.output()});
  for (size_t i = 0; i < for_loss.size(); ++i) {
    if (program.nodes()[i].kind == Node::Kind::kInput && for_loss[i] && !for_output[i]) return i;
  }
  return std::nullopt;
}

// The negative log of a probability, with 0 taken as 2^-25: a float that is nearer than that to 1
// rounds to 1, so 1 - p cannot show anything smaller.
double surprise(double probability) { return -std::log(probability > 0 ? probability : 0x1p-25); }

}  // namespace

OutputMetrics::OutputMetrics(const Program& program, bool next_token) : program_(program) {
  const Node* function = loss_operator(program);
  if (function == nullptr) return;
  const std::vector<Node>& nodes = program.nodes();
  function_ = function - nodes.data();
  const std::vector<bool> needed = program.needed_by(std::vector{*program.loss()});
  for (size_t i = 0; i < nodes.size(); ++i) {
    auxiliary_ |= needed[i] && i != function_ && nodes[i].op != nullptr &&
                  nodes[i].op->name.ends_with("_loss");
  }

  const size_t own = function->inputs[0];
  scores_ = *program.output();
  // A text model serves what follows a whole text, and each position ends one such text.
  if (next_token && nodes[scores_].type.rows->depth == 0) scores_ = own;
  const Node& scores = nodes[scores_];
  const bool softmax = applies(*function, "softmax_loss");
  const bool logistic = applies(*function, "logistic_loss");
  logits_ = scores_ == own;
  predicted_ =
      logits_ || (((softmax && applies(scores, "softmax")) || (logistic && is_sigmoid(scores))) &&
                  scores.inputs[0] == own);

  labels_ = label_node(program).value_or(function->inputs[1]);
  const ValueType& labels = nodes[labels_].type;
  const bool fits =
      softmax
          ? labels.kind == ValueType::Kind::kIds && scores.type.width() == nodes[own].type.width()
          : labels.kind == ValueType::Kind::kFloats && scores.type.width() == labels.width();
  const size_t depth = labels.rows->depth;
  const bool same_rows = scores.type.rows->depth == depth &&
                         (depth == 0 || scores.type.rows->input == nodes[own].type.rows->input);
  if (!fits || !same_rows) return;
  kind_ = softmax ? Kind::kSoftmax : logistic ? Kind::kLogistic : Kind::kSquared;
}

std::vector<size_t> OutputMetrics::fetch() const {
  std::vector<size_t> nodes = {*program_.loss()};
  if (function_) nodes.push_back(*function_);
  if (kind_ != Kind::kNone) nodes.insert(nodes.end(), {scores_, labels_});
  return nodes;
}

void OutputMetrics::add(const ScoringBatch& batch) {
  objective_.add(batch.feed(), batch.value(*program_.loss()));
  if (function_) function_loss_.add(batch.feed(), batch.value(*function_));
  if (kind_ == Kind::kNone) return;
  const Operand& scores = batch.value(scores_);
  const Operand& labels = batch.value(labels_);
  for_each_weighted(batch.feed(), *labels.type, [&](size_t i, double weight) {
    if (kind_ == Kind::kSoftmax) {
      add_class({scores.values + i * scores.width, scores.width}, labels.ids->ids[i], weight);
    } else if (kind_ == Kind::kLogistic) {
      add_binary(scores.values[i], labels.values[i], weight);
    } else {
      const float error = scores.values[i] - labels.values[i];
      output_loss_.add(error * error, weight);
    }
  });
}

void OutputMetrics::add_binary(float score, float label, double weight) {
  const bool positive = label > 0.5F;
  correct_.add((score > (logits_ ? 0 : 0.5F)) == positive ? 1 : 0, weight);
  auc_.add(score, positive, weight);
  probabilities_ &= !logits_ && !(score < 0 || score > 1);
  if (!probabilities_) return;
  const double p = score;
  excess_[p < 1 ? static_cast<size_t>(p * kBins) : kBins - 1] += weight * (p - label);
  mean_score_.add(p, weight);
  mean_label_.add(label, weight);
  if (!predicted_) output_loss_.add(label * surprise(p) + (1 - label) * surprise(1 - p), weight);
}

void OutputMetrics::add_class(std::span<const float> scores, Id label, double weight) {
  const auto best = static_cast<Id>(std::ranges::max_element(scores) - scores.begin());
  correct_.add(best == label ? 1 : 0, weight);
  if (predicted_) return;
  constexpr double kSlack = 1e-3;
  probabilities_ &= std::ranges::min(scores) >= 0 &&
                    std::abs(std::accumulate(scores.begin(), scores.end(), 0.0) - 1) < kSlack;
  output_loss_.add(surprise(scores[label]), weight);
}

Metrics OutputMetrics::report() {
  Metrics metrics{.loss = auxiliary_ ? function_loss_.value() : objective_.value()};
  if (kind_ == Kind::kNone) return metrics;
  if (!predicted_ && probabilities_) metrics.loss = output_loss_.value();
  if (kind_ == Kind::kSquared) metrics.rmse = std::sqrt(output_loss_.value());
  if (kind_ == Kind::kSoftmax) metrics.accuracy = correct_.value();
  if (kind_ != Kind::kLogistic) return metrics;

  metrics.auc = auc_.value();
  if (probabilities_ || logits_) metrics.accuracy = correct_.value();
  if (!probabilities_) return metrics;
  if (mean_label_.sum > 0) metrics.calibration = mean_score_.sum / mean_label_.sum;
  double gaps = 0;
  for (const double excess : excess_) gaps += std::abs(excess);
  metrics.calibration_error = gaps / mean_label_.count;
  return metrics;
}

}  // namespace oarlock
