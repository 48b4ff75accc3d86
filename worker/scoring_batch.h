#pragma once

#include <vector>

#include "worker/binding.h"
#include "worker/graph/executor.h"
#include "worker/id_index.h"
#include "worker/stored_parameters.h"

namespace oarlock {

// Runs a saved model on some rows. It keeps its memory from run to run. For one thread at a time.
struct ScoringBatch {
  // A product's bits depend on its shape, so all that score cut their rows at this many.
  static constexpr size_t kRows = 256;

  ScoringBatch(const Program& program, Kernels& kernels, const std::vector<size_t>& fetch)
      : executor(program, kernels, {fetch}), index(program) {}

  // Once `rows.samples` has been filled.
  void run(const Binding& binding, const StoredParameters& stored, ThreadPool& pool);

  // One sample's part of a fetched value. A sequence's items are joined.
  std::span<const float> value(size_t node, size_t sample) const;

  Executor executor;
  IdIndex index;
  BoundSamples rows;
  Feed feed;
  StoredParameters::Rows parameters;
};

}  // namespace oarlock
