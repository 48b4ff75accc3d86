#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "worker/gradient.h"
#include "worker/kernels/cpu/cpu_kernels.h"

namespace oarlock {

// Computes a worker's slices of a step, and adds them up as far as the tree allows.
class SliceRunner {
 public:
  // `slices` counts those of a whole step. `program` and `pool` must outlive the runner.
  SliceRunner(const Program& program, size_t slices, ThreadPool& pool);

  // `poll` is called on the calling thread before each slice that it computes, and may throw.
  void set_poll(std::function<void()> poll) { poll_ = std::move(poll); }
  void set_slices(size_t slices) { slices_ = slices; }

  // `feeds` holds slices `first`, `first + 1`, ..., indexed against the pulled `ids`. Returns a
  // push of the whole model for each of the fewest runs that cover them.
  std::vector<Push> run(uint64_t step, size_t first, std::span<const Feed> feeds,
                        std::span<const Array<Id>> ids, const ParameterView& parameters);

 private:
  // Works through consecutive slices. It holds one gradient for each level of the tree at most.
  struct Lane {
    Lane(const Program& program, Kernels& kernels)
        : executor(program, kernels, {.training = true}) {}
    Executor executor;
    Recycler<Gradient> gradients;
    std::vector<std::shared_ptr<Gradient>> open;
  };

  void push_and_join(std::vector<std::shared_ptr<Gradient>>& open,
                     std::shared_ptr<Gradient> gradient);

  const Program& program_;
  size_t slices_;
  size_t dense_floats_;
  ThreadPool& pool_;
  std::function<void()> poll_;
  CpuKernels kernels_;
  std::vector<std::unique_ptr<Lane>> lanes_;
};

}  // namespace oarlock
