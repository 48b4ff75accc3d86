#include "worker/backend/gpu_backend.h"

#include <utility>

#include "common/core/slices.h"
#include "worker/backend/gradient.h"

namespace oarlock::gpu {
namespace {

// Large transfers go in chunks, so that the host can work on one while the next is in flight.
constexpr size_t kChunkFloats = size_t{1} << 20;

}  // namespace

float* GpuBackend::Pinned::reserve(Device& device, size_t floats) {
  if (floats > capacity || !memory) {
    memory = device.allocate_pinned((floats + 1) * sizeof(float));
    capacity = floats;
  }
  return data();
}

GpuBackend::GpuBackend(std::unique_ptr<Platform> platform, std::span<const size_t> ordinals,
                       const BackendOptions& options, const Program& program, ThreadPool& pool)
    : platform_(std::move(platform)),
      ordinals_(ordinals.begin(), ordinals.end()),
      precision_(options.precision),
      program_(program),
      pool_(pool),
      layout_(program.specs().dense),
      shape_{layout_.floats()},
      exchange_(*platform_, options.nccl_deadline) {
  add_context();
}

void GpuBackend::add_context() {
  const size_t i = contexts_.size();
  std::unique_ptr<Device> device = platform_->open(ordinals_[i]);
  if (i > 0 && device->model() != contexts_[0]->device().model()) {
    throw InputError("{} and {} would give different bits; choose GPUs of one kind, as in cuda:0,1",
                     contexts_[0]->device().name(), device->name());
  }
  contexts_.push_back(
      std::make_unique<DeviceContext>(i, std::move(device), precision_, program_, pool_));
  exchange_.add(contexts_[i]->device());
}

void GpuBackend::abandon() noexcept {
  exchange_.abandon();
  for (const auto& context : contexts_) context->abandon();
  failed_ = true;
  uploading_ = false;
}

void GpuBackend::upload(const float* from, float* pinned, float* to, size_t count) {
  constexpr size_t kTaskFloats = size_t{1} << 16;
  for (size_t done = 0; done < count; done += kChunkFloats) {
    const size_t size = std::min(kChunkFloats, count - done);
    pool_.run(divide_up(size, kTaskFloats), [&](size_t i) {
      const size_t at = done + i * kTaskFloats;
      std::copy_n(from + at, std::min(kTaskFloats, done + size - at), pinned + at);
    });
    contexts_[0]->device().upload(pinned + done, to + done, size * sizeof(float));
  }
  uploading_ = true;
}

void GpuBackend::load(const ParameterView& parameters, std::span<const Array<Id>> ids) {
  guarded([&] {
    DeviceContext& first = *contexts_[0];
    if (std::exchange(uploading_, false)) first.queue().finish();
    if (std::exchange(failed_, false)) shape_.rows = 0;  // The batch may have been too large.
    shape_.set(program_.specs(), ids);
    first.shape_parameters(shape_, std::max<size_t>(planes_, 1));
    const size_t dense = planes_ > 0 ? 0 : shape_.dense;
    float* pinned = outgoing_.reserve(first.device(), dense + shape_.rows);
    upload(parameters.dense, pinned, first.planes(), dense);
    pool_.run(ids.size(), [&](size_t t) {
      std::copy_n(parameters.tables[t], ids[t].size() * program_.specs().tables[t].dim,
                  pinned + dense + shape_.offsets[t]);
    });
    if (const size_t floats = shape_.offsets.back(); floats > 0) {
      first.device().upload(pinned + dense, first.rows(), floats * sizeof(float));
    }
    first.kernels().hold_constant(first.planes(), shape_.dense);
    first.queue().flush();
  });
}

std::vector<Tensor> GpuBackend::compute(const Feed& feed, std::span<const size_t> fetch,
                                        bool training, uint64_t step) {
  DeviceContext& first = *contexts_[0];
  return guarded(
      [&] { return first.fetcher().compute(feed, first.parameters(), fetch, training, step); });
}

void GpuBackend::spread_parameters() {
  if (contexts_.size() == 1) return;
  std::vector<float*> dense;
  std::vector<float*> rows;
  for (const auto& context : contexts_) {
    context->shape_parameters(shape_, 1);
    dense.push_back(context->planes());
    rows.push_back(context->rows());
  }
  exchange_.broadcast(dense, shape_.dense);
  exchange_.broadcast(rows, shape_.offsets.back());
  // Wait here, because a later call that blocked behind a hung exchange would never reach the
  // deadline.
  exchange_.finish();
  for (size_t i = 1; i < contexts_.size(); ++i) {
    contexts_[i]->kernels().hold_constant(dense[i], shape_.dense);
  }
}

// Adds the range `floats` of `right` into `left`. The two sums must be on one GPU.
void GpuBackend::join(RangeSum& left, const RangeSum& right, const Range& floats) {
  float* sum = left.values.data() + floats.first;
  contexts_[left.context]->kernels().arithmetic(Arithmetic::kAdd, Broadcast::same(floats.size()),
                                                sum, right.values.data() + floats.first, sum);
}

// Starts to download the sum's dense values from offset `first` on. If `first` is 0, it downloads
// the table rows too.
void GpuBackend::fetch(Open& partial, size_t first) {
  DeviceContext& context = *contexts_[partial.sum->context];
  const size_t dense = planes_ > 0 ? 0 : shape_.dense;
  if (!partial.landing) {
    partial.landing = landings_.take();
    partial.landing->pinned.reserve(context.device(), dense + shape_.rows);
    partial.landing->fetched_from = dense;
  }
  const float* values = partial.sum->values.data();
  float* pinned = partial.landing->pinned.data();
  for (size_t& end = partial.landing->fetched_from; end > first;) {
    const size_t size = std::min(4 * kChunkFloats, end - first);
    end -= size;
    Mark mark = context.queue().download(values + end, pinned + end, size * sizeof(float));
    if (end == 0) break;  // The first values travel in the push itself, not in a bucket.
    buckets_.emplace_back(std::move(mark),
                          GradientBucket{.slice_range = partial.sum->slice_range,
                                         .first = end,
                                         .values = {partial.landing, {pinned + end, size}}});
  }
  if (const size_t rows = shape_.offsets.back(); first == 0 && rows > 0) {
    context.queue().download(values + shape_.dense, pinned + dense, rows * sizeof(float));
  }
}

void GpuBackend::run_slice(const StepWork& work, size_t i, DeviceContext& context,
                           std::vector<Open>& open) {
  open.push_back({context.new_sum(shape_)});
  RangeSum& own = *open.back().sum;
  own.slice_range = {work.first + i, work.first + i + 1};
  // This slice completes a subtree: the sums from `open[left]` on become one.
  size_t left = open.size() - 1;
  SliceRange slice_range = own.slice_range;
  while (left > 0 && open[left - 1].sum->context == own.context &&
         are_siblings(open[left - 1].sum->slice_range, slice_range, work.slices)) {
    slice_range.first = open[--left].sum->slice_range.first;
  }
  const auto join_down = [&](const Range& floats) {
    for (size_t k = open.size() - 1; k > left; --k) join(*open[k - 1].sum, *open[k].sum, floats);
  };

  // In the last slice, each layer's gradient is downloaded while the backward pass of the layers
  // before it goes on.
  size_t joined_from = shape_.dense;
  const auto finished = [&](size_t first) {
    if (first == 0 || joined_from - first < kChunkFloats) return;
    join_down({first, std::exchange(joined_from, first)});
    const size_t before = buckets_.size();
    fetch(open[left], first);
    for (size_t k = before; k < buckets_.size(); ++k) buckets_[k].second.slice_range = slice_range;
  };
  const bool last = planes_ == 0 && contexts_.size() == 1 && i + 1 == work.feeds.size();
  terms_[i] = context.run_slice(work.feeds[i], work.step, shape_, own,
                                last ? std::function<void(size_t)>(finished) : nullptr);
  weights_[i].clear();
  weights_[i].append(context.term_weights());
  samples_[i] = work.feeds[i].samples;

  join_down({0, joined_from});
  join_down({shape_.dense, shape_.floats()});
  for (; open.size() > left + 1; open.pop_back()) open.end()[-2].sum->cover(*open.back().sum);
}

void GpuBackend::join_contexts(size_t slices, std::vector<Open>& open) {
  std::vector<Range> slice_ranges;
  slice_ranges.reserve(open.size());
  for (const Open& each : open) slice_ranges.push_back(each.sum->slice_range);
  const std::vector<TreeAdd> adds = tree_adds(slice_ranges, slices);
  // Room is made first: allocating may wait for the GPU, and so for an exchange.
  std::vector<std::shared_ptr<RangeSum>> arrivals(contexts_.size());
  for (const TreeAdd& add : adds) {
    const size_t context = open[add.left].sum->context;
    if (!arrivals[context]) arrivals[context] = contexts_[context]->new_sum(shape_);
  }
  for (const TreeAdd& add : adds) {
    RangeSum& left = *open[add.left].sum;
    const std::shared_ptr<RangeSum> right = std::move(open[add.right].sum);
    const RangeSum* addend = right.get();
    if (right->context != left.context) {
      addend = arrivals[left.context].get();
      contexts_[left.context]->queue().flush();
      contexts_[right->context]->queue().flush();
      exchange_.move(right->context, right->values.data(), left.context, addend->values.data(),
                     shape_.floats());
    }
    join(left, *addend, {0, shape_.floats()});
    left.cover(*right);
  }
  std::erase_if(open, [](const Open& each) { return !each.sum; });
}

Push GpuBackend::to_push(const StepWork& work, const Open& partial) {
  const Range& slices = partial.sum->slice_range;
  std::vector<Range> slice_ranges;
  std::vector<Totals> totals;
  for (size_t slice = slices.first; slice < slices.end; ++slice) {
    slice_ranges.push_back({slice, slice + 1});
    const size_t i = slice - work.first;
    totals.push_back(totals_of(terms_[i], weights_[i], samples_[i]));
  }
  for (const TreeAdd& add : tree_adds(slice_ranges, work.slices))
    totals[add.left] += totals[add.right];

  Landing& landing = *partial.landing;
  const size_t dense = planes_ > 0 ? 0 : shape_.dense;
  Push push{work.step, slices, totals[0], {partial.landing, {landing.pinned.data(), dense}}};
  landing.ids.resize(shape_.ids.size());
  for (size_t t = 0; t < shape_.ids.size(); ++t) {
    const size_t dim = program_.specs().tables[t].dim;
    push.tables.push_back(present_rows(partial.landing, shape_.ids[t], partial.sum->present[t], dim,
                                       landing.pinned.data() + dense + shape_.offsets[t],
                                       landing.ids[t]));
  }
  return push;
}

std::vector<Push> GpuBackend::compute_pushes(const StepWork& work) {
  whole_.reset();
  buckets_.clear();
  terms_.resize(work.feeds.size());
  weights_.resize(work.feeds.size());
  samples_.resize(work.feeds.size());
  while (contexts_.size() < std::min(ordinals_.size(), work.feeds.size())) add_context();
  spread_parameters();

  std::vector<Open> open;
  for (size_t l = 0; l < contexts_.size(); ++l) {
    const Range mine = even_part(work.feeds.size(), contexts_.size(), l);
    for (size_t i = mine.first; i < mine.end; ++i) {
      if (work.poll) work.poll();
      run_slice(work, i, *contexts_[l], open);
    }
    contexts_[l]->queue().flush();
  }
  if (contexts_.size() > 1) {
    join_contexts(work.slices, open);
    if (work.meanwhile) work.meanwhile();
    exchange_.finish();
  }
  if (planes_ > 0) measure(*(whole_ = open[0].sum));
  for (Open& partial : open) fetch(partial, 0);
  for (const auto& context : contexts_) context->queue().close();

  for (auto& [mark, bucket] : buckets_) {
    if (!work.early) break;
    await(mark);
    bucket.step = work.step;
    work.early(bucket);
  }
  buckets_.clear();
  if (contexts_.size() == 1 && work.meanwhile) work.meanwhile();
  for (const auto& context : contexts_) context->queue().finish();
  uploading_ = false;

  std::vector<Push> pushes;
  pushes.reserve(open.size());
  for (const Open& partial : open) pushes.push_back(to_push(work, partial));
  return pushes;
}

std::vector<Push> GpuBackend::gradient(const StepWork& work) {
  if (work.feeds.empty()) return {};
  return guarded([&] { return compute_pushes(work); });
}

}  // namespace oarlock::gpu
