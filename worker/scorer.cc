#include "worker/scorer.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>

#include "worker/auc.h"
#include "worker/binding.h"
#include "worker/graph/executor.h"
#include "worker/graph/layers.h"
#include "worker/id_index.h"
#include "worker/kernels/cpu/cpu_kernels.h"

namespace oarlock {
namespace {

constexpr size_t kBatchRows = 256;

struct Mean {
  void add(const Operand& terms) {
    sum = std::accumulate(terms.values, terms.values + terms.size(), sum);
    count += static_cast<double>(terms.size());
  }

  double sum = 0;
  double count = 0;
};

struct Batch {
  Batch(const Program& program, Kernels& kernels, const std::vector<size_t>& fetch)
      : executor(program, kernels, {fetch}), index(program) {}

  Executor executor;
  IdIndex index;
  Buffer<uint64_t> numbers;
  BoundSamples rows;
  Feed feed;
  StoredParameters::Rows parameters;
};

// Computes batches side by side, and hands them to `use` in order.
void for_each_batch(const ScoringJob& job, const std::vector<size_t>& fetch,
                    const std::function<void(const Batch&)>& use) {
  CpuKernels kernels(job.pool);
  const Binding binding(job.program, job.data.schema());
  std::vector<std::unique_ptr<Batch>> batches;
  for (uint64_t first = 0; first < job.data.rows(); first += batches.size() * kBatchRows) {
    if (job.poll) job.poll();
    const size_t count =
        std::min(job.pool.threads(), divide_up(job.data.rows() - first, kBatchRows));
    while (batches.size() < count) {
      batches.push_back(std::make_unique<Batch>(job.program, kernels, fetch));
    }
    job.pool.run(count, [&](size_t b) {
      Batch& batch = *batches[b];
      const uint64_t start = first + b * kBatchRows;
      batch.numbers.resize(std::min(kBatchRows, job.data.rows() - start));
      std::iota(batch.numbers.begin(), batch.numbers.end(), start);
      job.data.read(batch.numbers, batch.rows.samples);
      binding.bind(batch.rows, batch.feed);
      batch.index.build({&batch.feed, 1}, job.pool);
      job.parameters.read(batch.index.ids(), batch.parameters);
      batch.executor.forward(batch.feed, batch.parameters.view);
    });
    for (size_t b = 0; b < count; ++b) use(*batches[b]);
  }
}

}  // namespace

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
  uint64_t correct = 0;
  Auc auc;
  for_each_batch(job, fetch, [&](const Batch& batch) {
    const Operand& values = batch.executor.value(function_node);
    whole.add(batch.executor.value(loss_node));
    own.add(values);
    if (!logistic && !softmax) return;
    const Operand& scores = batch.executor.value(loss.inputs[0]);
    const Operand& labels = batch.executor.value(loss.inputs[1]);
    for (size_t i = 0; i < values.size(); ++i) {
      if (logistic) {
        const bool positive = labels.values[i] > 0.5F;
        correct += (scores.values[i] > 0) == positive ? 1 : 0;
        auc.add(scores.values[i], positive);
      } else {
        const float* row = scores.values + i * scores.width;
        correct += std::max_element(row, row + scores.width) == row + labels.ids->ids[i] ? 1 : 0;
      }
    }
  });

  Metrics metrics{.loss = whole.sum / whole.count, .auc = auc.value()};
  if (logistic || softmax) {
    metrics.accuracy = static_cast<double>(correct) / own.count;
  }
  if (kind == "squared_loss") metrics.rmse = std::sqrt(own.sum / own.count);
  return metrics;
}

void predict(const ScoringJob& job,
             const std::function<void(uint64_t, std::span<const float>)>& emit) {
  const size_t node = *job.program.output();
  for_each_batch(job, {node}, [&](const Batch& batch) {
    const Operand& output = batch.executor.value(node);
    const RowLevel& level = *output.type->rows;
    for (size_t i = 0; i < batch.numbers.size(); ++i) {
      Range items{i, i + 1};  // A sequence's items are joined.
      for (size_t depth = 0; depth < level.depth; ++depth) {
        const std::span<const uint32_t> starts = batch.feed.inputs[level.input].starts[depth];
        items = {starts[items.first], starts[items.end]};
      }
      emit(batch.numbers[i],
           {output.values + items.first * output.width, items.size() * output.width});
    }
  });
}

}  // namespace oarlock
