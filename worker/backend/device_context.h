#pragma once

#include <memory>
#include <vector>

#include "common/core/shared.h"
#include "worker/graph/fetcher.h"
#include "worker/kernels/gpu/gpu_kernels.h"

namespace oarlock::gpu {

// Where a step's parameters, or their gradient, lie in one flat array: the dense ones as by Layout,
// then the pulled rows of each table. One addition or one exchange then covers a whole gradient.
struct FlatShape {
  void set(const ParameterSpecs& specs, std::span<const Array<Id>> pulled);
  size_t floats() const { return dense + rows; }

  size_t dense = 0;
  // Floats for all tables' rows. It has room to spare and does not shrink, so that the GPU's
  // commands stay equal from step to step and can be replayed.
  size_t rows = 0;
  std::vector<size_t> offsets;  // Where each table starts within `rows`; then the last one's end.
  std::vector<Array<Id>> ids;
};

// The gradient of a slice range, on one GPU.
struct RangeSum {
  // Extends the slice range and the present rows over `right`, whose values have been added.
  void cover(const RangeSum& right);

  size_t context = 0;
  SliceRange slice_range;
  DeviceArray<float> values;  // Laid out by FlatShape. A row that no slice touched holds -0.
  std::vector<Buffer<uint8_t>> present;
};

// One GPU, and what a worker keeps on it: kernels, parameters, graph runners and gradient buffers.
// GpuBackend owns one for each GPU in use, and calls them all on its caller's thread.
class DeviceContext {
 public:
  DeviceContext(size_t index, std::unique_ptr<Device> device, Precision precision,
                const Program& program, ThreadPool& pool);

  Device& device() { return *device_; }
  GpuKernels& kernels() { return kernels_; }
  Queue& queue() { return kernels_.queue(); }
  Fetcher& fetcher() { return fetcher_; }

  // Call after a failure. Drops the queued work, the runners and the gradient buffers, so that a
  // batch that was too large asks for no room in later steps.
  void abandon() noexcept;

  // Makes room for the parameters. The dense ones keep their place.
  const ParameterView& shape_parameters(const FlatShape& shape, size_t planes);
  const ParameterView& parameters() const { return parameters_; }
  float* planes() const { return planes_.data(); }
  float* rows() const { return rows_.data(); }

  std::shared_ptr<RangeSum> new_sum(const FlatShape& shape);

  // Starts the forward and backward pass of slice `sum.slice_range.first`, into `sum`. Returns
  // where the loss's terms will be once the queue has finished. `finished`, if set, is told each
  // offset from which the dense gradient is final.
  std::span<const float> run_slice(const Feed& feed, uint64_t step, const FlatShape& shape,
                                   RangeSum& sum, const std::function<void(size_t)>& finished);
  // The weights of the latest slice's terms.
  std::span<const float> term_weights() const { return runner_->term_weights(); }

 private:
  size_t index_;
  std::unique_ptr<Device> device_;
  const Program& program_;
  GpuKernels kernels_;
  Fetcher fetcher_;
  std::optional<GraphRunner> runner_;
  DeviceArray<float> planes_;
  DeviceArray<float> rows_;
  ParameterView parameters_;
  ObjectPool<RangeSum> sums_;
  std::vector<RowSums> row_sums_;
  std::vector<Buffer<uint32_t>> touched_;
};

}  // namespace oarlock::gpu
