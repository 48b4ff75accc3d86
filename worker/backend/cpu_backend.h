#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "worker/backend/backend.h"
#include "worker/backend/gradient.h"
#include "worker/backend/id_index.h"
#include "worker/graph/fetcher.h"
#include "worker/kernels/cpu/cpu_kernels.h"

namespace oarlock {

// The Backend that computes in the host's memory, owned by whoever called `make_backend`. One
// thread at a time calls it, and it spreads the work over the pool: whole slices for a small model,
// and parts of each kernel for a large one.
class CpuBackend final : public Backend {
 public:
  CpuBackend(const Program& program, ThreadPool& pool, const BackendOptions& options = {});

  SharedInput prepare(std::span<const Feed> feeds, ThreadPool& pool) override;
  std::vector<Array<Id>> ids(const SharedInput& input) override { return index_of(input).ids(); }
  void load(const ParameterView& parameters, std::span<const Array<Id>> ids) override;
  std::vector<Push> gradient(const StepWork& work) override;
  std::vector<Tensor> compute(const SharedInput& input, std::span<const size_t> fetch,
                              bool training, uint64_t step) override {
    return fetcher_.compute(input->feeds.back(), *parameters_, fetch, training, step);
  }

 private:
  struct IndexedInput : StepInput {
    std::optional<IdIndex> index;
  };

  // The state of one pool task, which works through consecutive slices. `open` holds its partial
  // sums that still lack their sibling in the slice tree.
  struct ThreadContext {
    ThreadContext(const Program& program, Kernels& kernels, std::vector<size_t> fetch)
        : runner(program, kernels, {.fetch = std::move(fetch), .training = true}) {}
    GraphRunner runner;
    ObjectPool<Gradient> gradients;
    std::vector<std::shared_ptr<Gradient>> open;
  };

  static IdIndex& index_of(const SharedInput& input) {
    return *static_cast<IndexedInput&>(*input).index;
  }
  void push_and_join(std::vector<std::shared_ptr<Gradient>>& open,
                     std::shared_ptr<Gradient> gradient, size_t slices, const Gradient::Part& part);
  void send_bucket(const std::vector<std::shared_ptr<Gradient>>& open,
                   std::shared_ptr<Gradient> gradient, const Range& floats, const StepWork& work);

  const Program& program_;
  size_t dense_floats_;
  bool rounds_slices_;
  bool in_shm_;
  std::vector<size_t> counted_tables_;
  std::vector<size_t> watched_;
  ThreadPool& pool_;
  CpuKernels kernels_;
  Fetcher fetcher_;
  ObjectPool<IndexedInput> inputs_;
  const ParameterView* parameters_ = nullptr;
  std::span<const Array<Id>> ids_;
  std::vector<std::unique_ptr<ThreadContext>> contexts_;
};

}  // namespace oarlock
