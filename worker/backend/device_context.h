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
  size_t rows = 0;              // It has room to spare and never shrinks, so commands stay equal.
  std::vector<size_t> offsets;  // Of each table, among the rows.
  std::vector<Array<Id>> ids;
};

// The gradient of a slice range, on one GPU.
struct RangeSum {
  // Takes on the slices and rows of the next run, whose values have been added.
  void cover(const RangeSum& right);

  size_t context = 0;
  SliceRange slice_range;
  DeviceArray<float> values;  // By FlatShape. A row that no slice touched holds -0.
  std::vector<Buffer<uint8_t>> present;
};

// One GPU, and what a worker keeps on it.
class DeviceContext {
 public:
  DeviceContext(size_t index, std::unique_ptr<Device> device, Precision precision,
                const Program& program, ThreadPool& pool);

  Device& device() { return *device_; }
  GpuKernels& kernels() { return kernels_; }
  Queue& queue() { return kernels_.queue(); }
  Fetcher& fetcher() { return fetcher_; }

  // After a failure. A batch that was too large then asks for no room in later steps.
  void abandon() noexcept;

  // Makes room for the parameters. The dense ones keep their place.
  const ParameterView& shape_parameters(const FlatShape& shape, size_t planes);
  const ParameterView& parameters() const { return parameters_; }
  float* planes() const { return planes_.data(); }
  float* rows() const { return rows_.data(); }

  std::shared_ptr<RangeSum> new_sum(const FlatShape& shape);

  // Starts slice `sum.run.first`. Returns where the loss's terms will be. `finished` is as
  // GradientTarget's.
  std::span<const float> run_slice(const Feed& feed, uint64_t step, const FlatShape& shape,
                                   RangeSum& sum, const std::function<void(size_t)>& finished);
  // The weights of the latest slice's terms.
  std::span<const float> term_weights() const { return trainer_->term_weights(); }

 private:
  size_t index_;
  std::unique_ptr<Device> device_;
  const Program& program_;
  GpuKernels kernels_;
  Fetcher fetcher_;
  std::optional<GraphRunner> trainer_;
  DeviceArray<float> planes_;
  DeviceArray<float> rows_;
  ParameterView parameters_;
  ObjectPool<RangeSum> sums_;
  std::vector<RowSums> row_sums_;
  std::vector<Buffer<uint32_t>> touched_;
};

}  // namespace oarlock::gpu
