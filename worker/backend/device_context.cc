#include "worker/backend/device_context.h"

namespace oarlock::gpu {

void FlatShape::set(const ParameterSpecs& specs, std::span<const Array<Id>> pulled) {
  ids.assign(pulled.begin(), pulled.end());
  offsets.assign(1, 0);
  for (size_t t = 0; t < ids.size(); ++t) {
    offsets.push_back(offsets.back() +
                      round_up(ids[t].size() * specs.tables[t].dim, kAlignedFloats));
  }
  if (offsets.back() > rows) rows = round_up(offsets.back() + offsets.back() / 8, kAlignedFloats);
}

void RangeSum::cover(const RangeSum& right) {
  slice_range.end = right.slice_range.end;
  for (size_t t = 0; t < present.size(); ++t) {
    std::transform(present[t].begin(), present[t].end(), right.present[t].begin(),
                   present[t].begin(), std::bit_or<>());
  }
}

DeviceContext::DeviceContext(size_t index, std::unique_ptr<Device> device, Precision precision,
                             const Program& program, ThreadPool& pool)
    : index_(index),
      device_(std::move(device)),
      program_(program),
      kernels_(*device_, precision, pool),
      fetcher_(program, kernels_),
      row_sums_(program.specs().tables.size()),
      touched_(row_sums_.size()) {}

void DeviceContext::abandon() noexcept {
  runner_.reset();
  fetcher_.forget();
  sums_ = {};
  kernels_.abandon();
}

const ParameterView& DeviceContext::shape_parameters(const FlatShape& shape, size_t planes) {
  parameters_.dense = planes_.reserve(queue(), planes * shape.dense);
  rows_.reserve(queue(), shape.rows);
  parameters_.tables.clear();
  for (size_t t = 0; t < shape.ids.size(); ++t) {
    parameters_.tables.push_back(rows() + shape.offsets[t]);
  }
  return parameters_;
}

std::shared_ptr<RangeSum> DeviceContext::new_sum(const FlatShape& shape) {
  std::shared_ptr<RangeSum> sum = sums_.take();
  sum->context = index_;
  const float* before = sum->values.data();
  if (sum->values.reserve(queue(), shape.floats()) != before) {
    // New memory is zeroed once, for the padding between parameters. The runner overwrites the
    // rest.
    kernels_.fill(0, sum->values.data(), shape.dense);
  }
  return sum;
}

std::span<const float> DeviceContext::run_slice(const Feed& feed, uint64_t step,
                                                const FlatShape& shape, RangeSum& sum,
                                                const std::function<void(size_t)>& finished) {
  if (!runner_) runner_.emplace(program_, kernels_, GraphRunnerOptions{.training = true});
  runner_->forward(feed, parameters_, step, sum.slice_range.first);
  const Operand& loss = runner_->value(*program_.loss());
  const HostDevicePair<float> terms = queue().result<float>(loss.size());
  kernels_.copy(loss.values, loss.size(), terms.device, loss.size(), 1, loss.size());

  float* rows = sum.values.data() + shape.dense;
  kernels_.fill(-0.0F, rows, shape.rows);
  queue().flush();  // So the GPU works while the host sorts ids for the backward pass.
  sum.present.resize(shape.ids.size());
  for (size_t t = 0; t < shape.ids.size(); ++t) {
    sum.present[t].assign(shape.ids[t].size(), 0);
    touched_[t].resize(shape.ids[t].size() + 1);
    row_sums_[t] = {rows + shape.offsets[t], sum.present[t].data(), touched_[t].data()};
  }
  runner_->backward({sum.values.data(), row_sums_, finished});
  queue().flush();
  return {terms.host, loss.size()};
}

}  // namespace oarlock::gpu
