#pragma once

#include <memory>
#include <vector>

#include "worker/backend/backend.h"
#include "worker/backend/device_context.h"
#include "worker/backend/exchange.h"

namespace oarlock::gpu {

// The Backend that divides a worker's slices among its GPUs. Parameters are uploaded to the first
// GPU and broadcast from there. Partial sums are added in the slice tree's order, on the GPU of the
// left operand, so the bits do not depend on the number of GPUs. GPUs after the first are opened
// when there is first a slice for them.
//
// Whoever called `make_backend` owns it. One thread at a time calls it and drives all of its GPUs.
class GpuBackend final : public Backend, private ResidentDense {
 public:
  GpuBackend(std::unique_ptr<Platform> platform, std::span<const size_t> ordinals,
             const BackendOptions& options, const Program& program, ThreadPool& pool);
  ~GpuBackend() override { abandon(); }

  ResidentDense* keep_dense(size_t planes) override;
  void load(const ParameterView& parameters, std::span<const Array<Id>> ids) override;
  std::vector<Push> gradient(const StepWork& work) override;
  std::vector<Tensor> compute(const Feed& feed, std::span<const size_t> fetch, bool training,
                              uint64_t step) override;

 private:
  struct Pinned {
    float* reserve(Device& device, size_t floats);
    float* data() const { return static_cast<float*>(memory.get()); }

    std::shared_ptr<void> memory;
    size_t capacity = 0;
  };

  // The host's buffers for one push, into which its values are downloaded.
  struct Landing {
    Pinned pinned;
    std::vector<Buffer<Id>> ids;
    size_t fetched_from = 0;  // The download of the dense values from this offset on has started.
  };

  // A slice range that is still growing, or is ready to be pushed.
  struct Open {
    std::shared_ptr<RangeSum> sum;
    std::shared_ptr<Landing> landing;
  };

  // resident.cc
  void write(size_t plane, std::span<const float> values) override;
  void read(size_t plane, std::span<float> values) override;
  std::span<const double> block_norms() const override { return norms_; }
  void apply(const Update& update) override;
  void measure(const RangeSum& sum);

  // gpu_backend.cc
  void add_context();
  void upload(const float* from, float* pinned, float* to, size_t count);
  void spread_parameters();
  void run_slice(const StepWork& work, size_t i, DeviceContext& context, std::vector<Open>& open);
  void join(RangeSum& left, const RangeSum& right, const Range& floats);
  void join_contexts(size_t slices, std::vector<Open>& open);
  void fetch(Open& partial, size_t first);
  Push to_push(const StepWork& work, const Open& partial);
  std::vector<Push> compute_pushes(const StepWork& work);
  void abandon() noexcept;

  // Nothing is left under way if `call` throws, so the caller may try again.
  template <typename Call>
  auto guarded(const Call& call) {
    try {
      return call();
    } catch (...) {
      abandon();
      throw;
    }
  }

  std::unique_ptr<Platform> platform_;
  std::vector<size_t> ordinals_;
  Precision precision_;
  const Program& program_;
  ThreadPool& pool_;
  Layout layout_;
  FlatShape shape_;
  Pinned outgoing_;
  bool uploading_ = false;  // An upload from `outgoing_` may still be under way.
  bool failed_ = false;
  ObjectPool<Landing> landings_;
  std::vector<std::unique_ptr<DeviceContext>> contexts_;
  Exchange exchange_;

  // For each slice of the step under way: its loss's terms, their weights and its number of
  // samples.
  std::vector<std::span<const float>> terms_;
  std::vector<Buffer<float>>
      weights_;  // Copied, since the feeds are reused before the terms arrive.
  std::vector<size_t> samples_;
  std::vector<std::pair<Mark, GradientBucket>> buckets_;

  size_t planes_ = 0;  // 0 unless the dense parameters are resident.
  std::shared_ptr<RangeSum> whole_;
  std::span<const double> norms_;
};

}  // namespace oarlock::gpu
