#pragma once

#include <cstdint>
#include <vector>

#include "worker/backend/backend.h"
#include "worker/backend/binding.h"
#include "worker/backend/id_index.h"
#include "worker/data/dataset.h"
#include "worker/data/sample_order.h"
#include "worker/node/client.h"

namespace oarlock {

struct TrainerOptions {
  SampleOrder order(uint64_t rows) const {
    return {rows, batch, seed, shuffle_buffer, coarse_order};
  }

  size_t batch = 1;
  size_t slices = 1;
  size_t shuffle_buffer = 0;
  uint64_t seed = 0;                   // Keys the sample order.
  std::vector<size_t> counted_tables;  // The tables whose pushes need SparseRows::counts.
  // Selects SampleOrder's coarse shuffle. A run keeps the order that it began with.
  bool coarse_order = false;
};

// Supplies the ids and gradients that a Client needs, from a data set and a program. NativeWorker
// owns one and calls it on the worker's thread. It spreads the reading of slices over the pool.
class Trainer {
 public:
  // The references must outlive the trainer.
  Trainer(const TrainerOptions& options, const Program& program, const Dataset& data,
          Backend& backend, ThreadPool& pool);

  // Meets the client's present need, if it has one. Deliver the outbox before the next call.
  // `deliver`, if set, must deliver the outbox, and may be called to send gradient buckets early.
  void serve(Client& client, Outbox& outbox, const std::function<void()>& deliver = {});

 private:
  struct Slice {
    Buffer<uint64_t> numbers;
    BoundSamples rows;
  };

  void load(uint64_t step, const Range& slices);

  TrainerOptions options_;
  const Dataset& data_;
  ThreadPool& pool_;
  SampleOrder order_;
  Binding binding_;
  IdIndex index_;
  Backend& backend_;
  std::optional<std::pair<uint64_t, Range>> loaded_;  // The step and slices of the feeds.
  std::vector<Slice> slices_;
  std::vector<Feed> feeds_;
};

}  // namespace oarlock
