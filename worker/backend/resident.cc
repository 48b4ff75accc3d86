// The part of GpuBackend that keeps dense parameters and their optimizer on the first GPU.

#include "worker/backend/gpu_backend.h"

namespace oarlock::gpu {

ResidentDense* GpuBackend::keep_dense(size_t planes) {
  planes_ = planes;
  contexts_[0]->shape_parameters(shape_, planes);
  return this;
}

void GpuBackend::write(size_t plane, std::span<const float> values) {
  DeviceContext& first = *contexts_[0];
  guarded([&] {
    first.queue().finish();  // An earlier upload may still be reading `outgoing_`.
    upload(values.data(), outgoing_.reserve(first.device(), values.size()),
           first.planes() + plane * shape_.dense, values.size());
  });
}

void GpuBackend::read(size_t plane, std::span<float> values) {
  if (values.empty()) return;
  DeviceContext& first = *contexts_[0];
  guarded([&] {
    first.queue().finish();
    outgoing_.reserve(first.device(), values.size());
    first.queue().download(first.planes() + plane * shape_.dense, outgoing_.data(),
                           values.size_bytes());
    first.queue().finish();
  });
  std::copy_n(outgoing_.data(), values.size(), values.data());
}

void GpuBackend::measure(const RangeSum& sum) {
  const std::span<const Block> blocks = layout_.blocks(layout_.shard(0, 1).blocks);
  Queue& queue = contexts_[0]->queue();
  const HostDevicePair<BlockNorms::Extent> extents = queue.input<BlockNorms::Extent>(blocks.size());
  for (size_t b = 0; b < blocks.size(); ++b) {
    extents.host[b] = {static_cast<uint32_t>(blocks[b].offset),
                       static_cast<uint32_t>(blocks[b].size)};
  }
  const HostDevicePair<double> norms = queue.result<double>(blocks.size());
  queue.add(BlockNorms{blocks.size(), extents.device, sum.values.data(), norms.device});
  norms_ = {norms.host, blocks.size()};
}

// Starts the update and does not wait for it, so the host updates its tables meanwhile.
void GpuBackend::apply(const Update& update) {
  DeviceContext& first = *contexts_[0];
  const std::vector<DenseSpec>& dense = program_.specs().dense;
  const auto own = [&](size_t p) { return dense[p].bias ? update.for_bias() : update; };
  // Neighbouring parameters with the same update share a kernel.
  for (size_t p = 0, end = 0; p < dense.size(); p = end) {
    while (end < dense.size() && own(end) == own(p)) ++end;
    const size_t offset = layout_.offset(p);
    first.queue().add(Optimize{own(p), layout_.offset(end) - offset, shape_.dense,
                               whole_->values.data() + offset, first.planes() + offset});
  }
  first.queue().flush();
}

}  // namespace oarlock::gpu
