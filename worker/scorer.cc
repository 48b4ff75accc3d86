#include "worker/scorer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "worker/auc.h"
#include "worker/graph/layers.h"
#include "worker/kernels/cpu/cpu_kernels.h"
#include "worker/scoring_batch.h"

namespace oarlock {
namespace {

// Computes batches side by side, and hands them to `use` in order, with their first row's number.
void for_each_batch(const ScoringJob& job, const std::vector<size_t>& fetch,
                    const std::function<void(const ScoringBatch&, uint64_t)>& use) {
  constexpr size_t kRows = ScoringBatch::kRows;
  CpuKernels kernels(job.pool);
  const Binding binding(job.program, job.data.schema());
  std::vector<std::unique_ptr<ScoringBatch>> batches;
  for (uint64_t first = 0; first < job.data.rows(); first += batches.size() * kRows) {
    if (job.poll) job.poll();
    const size_t count = std::min(job.pool.threads(), divide_up(job.data.rows() - first, kRows));
    while (batches.size() < count) {
      batches.push_back(std::make_unique<ScoringBatch>(job.program, kernels, fetch));
    }
    job.pool.run(count, [&](size_t b) {
      const uint64_t start = first + b * kRows;
      std::array<uint64_t, kRows> numbers;
      std::iota(numbers.begin(), numbers.end(), start);
      job.data.read({numbers.data(), std::min(kRows, job.data.rows() - start)},
                    batches[b]->rows.samples);
      batches[b]->run(binding, job.parameters, job.pool);
    });
    for (size_t b = 0; b < count; ++b) use(*batches[b], first + b * kRows);
  }
}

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

struct Mean {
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

// Compares predicted probabilities with labels, in all and within equal bins of the prediction.
class Calibration {
 public:
  void add(double p, double label, double weight) {
    const size_t bin = p < 1 ? static_cast<size_t>(p * kBins) : kBins - 1;
    excess_[bin] += weight * (p - label);
    predicted_ += weight * p;
    labels_.add(label, weight);
  }

  void report(Metrics& metrics) const {
    if (labels_.sum > 0) metrics.calibration = predicted_ / labels_.sum;
    double gaps = 0;
    for (const double excess : excess_) gaps += std::abs(excess);
    metrics.calibration_error = gaps / labels_.count;
  }

 private:
  static constexpr size_t kBins = 20;

  std::array<double, kBins> excess_{};
  double predicted_ = 0;
  Mean labels_;
};

// Counts the look-ups that find no stored row.
class UnseenIds {
 public:
  explicit UnseenIds(const Program& program)
      : program_(program), shares_(program.specs().tables.size()) {
    const std::vector<Node>& nodes = program.nodes();
    const std::vector<bool> needed = program.needed_by(std::vector{*program.loss()});
    for (size_t i = 0; i < nodes.size(); ++i) {
      const std::vector<size_t>& inputs = nodes[i].inputs;
      for (size_t k = 1; needed[i] && k < inputs.size(); ++k) {
        const Node& table = nodes[inputs[k]];
        if (table.kind == Node::Kind::kTable) lookups_.emplace(inputs[k - 1], table.index);
      }
    }
  }

  void add(const ScoringBatch& batch) {
    for (const auto& lookup : lookups_) {
      const Node& input = program_.nodes()[lookup.first];
      const uint32_t* slots = batch.feed.inputs[input.index].slots;
      const Buffer<uint8_t>& found = batch.parameters.found[lookup.second];
      for_each_weighted(batch.feed, input.type, [&](size_t i, double weight) {
        shares_[lookup.second].add(1 - found[slots[i]], weight);
      });
    }
  }

  void report(Metrics& metrics) const {
    Mean all;
    for (size_t t = 0; t < shares_.size(); ++t) {
      if (shares_[t].count == 0) continue;
      metrics.unseen_ids_by_table[program_.specs().tables[t].name] = shares_[t].value();
      all = {all.sum + shares_[t].sum, all.count + shares_[t].count};
    }
    if (all.count > 0) metrics.unseen_ids = all.value();
  }

 private:
  const Program& program_;
  std::set<std::pair<size_t, size_t>> lookups_;  // An input's node, and a table.
  std::vector<Mean> shares_;
};

}  // namespace

void to_json(Json& json, const Metrics& metrics) {
  json = {{"loss", metrics.loss}};
  const auto add = [&](const char* name, const std::optional<double>& value) {
    if (value) json[name] = *value;
  };
  add("accuracy", metrics.accuracy);
  add("auc", metrics.auc);
  add("rmse", metrics.rmse);
  add("calibration", metrics.calibration);
  add("calibration_error", metrics.calibration_error);
  add("unseen_ids", metrics.unseen_ids);
  if (metrics.unseen_ids) json["unseen_ids_by_table"] = metrics.unseen_ids_by_table;
}

Metrics evaluate(const ScoringJob& job) {
  const size_t loss_node = *job.program.loss();
  // The loss may add penalties to this.
  const Node* function = loss_operator(job.program);
  const Node& loss = function != nullptr ? *function : job.program.nodes()[loss_node];
  const size_t function_node = &loss - job.program.nodes().data();
  const std::string_view kind = function != nullptr ? loss.op->name : "";
  const bool logistic = kind == "logistic_loss";
  const bool softmax = kind == "softmax_loss";
  std::vector<size_t> fetch = {loss_node, function_node};
  if (logistic || softmax) fetch.insert(fetch.end(), loss.inputs.begin(), loss.inputs.end());

  Mean whole;
  Mean own;
  Mean correct;
  Auc auc;
  Calibration calibration;
  UnseenIds unseen(job.program);
  CpuKernels kernels(job.pool);
  Buffer<float> probabilities;
  for_each_batch(job, fetch, [&](const ScoringBatch& batch, uint64_t /*first*/) {
    whole.add(batch.feed, batch.executor.value(loss_node));
    own.add(batch.feed, batch.executor.value(function_node));
    unseen.add(batch);
    if (!logistic && !softmax) return;
    const Operand& scores = batch.executor.value(loss.inputs[0]);
    const Operand& labels = batch.executor.value(loss.inputs[1]);
    if (logistic) {
      // As `predict` rounds them, so that its output has the same ties and the same AUC.
      probabilities.resize(scores.size());
      kernels.activate(Activation::kSigmoid, scores.values, probabilities.data(), scores.size());
    }
    for_each_weighted(batch.feed, loss.type, [&](size_t i, double weight) {
      if (logistic) {
        const bool positive = labels.values[i] > 0.5F;
        correct.add((scores.values[i] > 0) == positive ? 1 : 0, weight);
        auc.add(probabilities[i], positive, weight);
        calibration.add(probabilities[i], labels.values[i], weight);
      } else {
        const float* row = scores.values + i * scores.width;
        const float* best = std::max_element(row, row + scores.width);
        correct.add(best == row + labels.ids->ids[i] ? 1 : 0, weight);
      }
    });
  });
  if (whole.count == 0 && job.data.schema().sample_weights) {
    throw InputError("data.weight: every row to evaluate has the weight 0");
  }

  Metrics metrics{.loss = whole.value(), .auc = auc.value()};
  if (logistic || softmax) metrics.accuracy = correct.value();
  if (logistic) calibration.report(metrics);
  if (kind == "squared_loss") metrics.rmse = std::sqrt(own.value());
  unseen.report(metrics);
  return metrics;
}

void predict(const ScoringJob& job,
             const std::function<void(uint64_t, std::span<const float>)>& emit) {
  const size_t node = *job.program.output();
  for_each_batch(job, {node}, [&](const ScoringBatch& batch, uint64_t first) {
    for (size_t i = 0; i < batch.feed.samples; ++i) emit(first + i, batch.value(node, i));
  });
}

}  // namespace oarlock
