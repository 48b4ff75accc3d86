#include "worker/backend/gpu_backend.h"

#include <utility>

#include "common/core/slices.h"
#include "worker/backend/gradient.h"

namespace oarlock::gpu {
namespace {

// Large copies go in pieces, so that the host can work on one while the next crosses.
constexpr size_t kPieceFloats = size_t{1} << 20;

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
  add_lane();
}

void GpuBackend::add_lane() {
  const size_t i = lanes_.size();
  std::unique_ptr<Device> device = platform_->open(ordinals_[i]);
  if (i > 0 && device->model() != lanes_[0]->device().model()) {
    throw InputError("{} and {} would give different bits; choose GPUs of one kind, as in cuda:0,1",
                     lanes_[0]->device().name(), device->name());
  }
  lanes_.push_back(std::make_unique<Lane>(i, std::move(device), precision_, program_, pool_));
  exchange_.add(lanes_[i]->device());
}

void GpuBackend::abandon() noexcept {
  exchange_.abandon();
  for (const auto& lane : lanes_) lane->abandon();
  failed_ = true;
  uploading_ = false;
}

void GpuBackend::upload(const float* from, float* pinned, float* to, size_t count) {
  constexpr size_t kTaskFloats = size_t{1} << 16;
  for (size_t done = 0; done < count; done += kPieceFloats) {
    const size_t size = std::min(kPieceFloats, count - done);
    pool_.run(divide_up(size, kTaskFloats), [&](size_t i) {
      const size_t at = done + i * kTaskFloats;
      std::copy_n(from + at, std::min(kTaskFloats, done + size - at), pinned + at);
    });
    lanes_[0]->device().upload(pinned + done, to + done, size * sizeof(float));
  }
  uploading_ = true;
}

void GpuBackend::load(const ParameterView& parameters, std::span<const Array<Id>> ids) {
  guarded([&] {
    Lane& first = *lanes_[0];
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
  Lane& first = *lanes_[0];
  return guarded(
      [&] { return first.fetcher().compute(feed, first.parameters(), fetch, training, step); });
}

void GpuBackend::spread_parameters() {
  if (lanes_.size() == 1) return;
  std::vector<float*> dense;
  std::vector<float*> rows;
  for (const auto& lane : lanes_) {
    lane->shape_parameters(shape_, 1);
    dense.push_back(lane->planes());
    rows.push_back(lane->rows());
  }
  exchange_.broadcast(dense, shape_.dense);
  exchange_.broadcast(rows, shape_.offsets.back());
  // Now, because a call that blocks behind a hung exchange would never reach the deadline.
  exchange_.finish();
  for (size_t i = 1; i < lanes_.size(); ++i) {
    lanes_[i]->kernels().hold_constant(dense[i], shape_.dense);
  }
}

// Adds some of the values. Both must be on one GPU.
void GpuBackend::join(RunSum& left, const RunSum& right, const Range& floats) {
  float* sum = left.values.data() + floats.first;
  lanes_[left.lane]->kernels().arithmetic(Arithmetic::kAdd, Broadcast::same(floats.size()), sum,
                                          right.values.data() + floats.first, sum);
}

// Sends for the run's dense values from `first` on. With 0, for its rows too.
void GpuBackend::fetch(Open& run, size_t first) {
  Lane& lane = *lanes_[run.sum->lane];
  const size_t dense = planes_ > 0 ? 0 : shape_.dense;
  if (!run.landing) {
    run.landing = landings_.take();
    run.landing->pinned.reserve(lane.device(), dense + shape_.rows);
    run.landing->fetched_from = dense;
  }
  const float* values = run.sum->values.data();
  float* pinned = run.landing->pinned.data();
  for (size_t& end = run.landing->fetched_from; end > first;) {
    const size_t size = std::min(4 * kPieceFloats, end - first);
    end -= size;
    Mark mark = lane.queue().download(values + end, pinned + end, size * sizeof(float));
    if (end == 0) break;  // This one goes with the push itself.
    pieces_.emplace_back(
        std::move(mark),
        Piece{.run = run.sum->run, .first = end, .values = {run.landing, {pinned + end, size}}});
  }
  if (const size_t rows = shape_.offsets.back(); first == 0 && rows > 0) {
    lane.queue().download(values + shape_.dense, pinned + dense, rows * sizeof(float));
  }
}

void GpuBackend::run_slice(const StepWork& work, size_t i, Lane& lane, std::vector<Open>& open) {
  open.push_back({lane.new_sum(shape_)});
  RunSum& own = *open.back().sum;
  own.run = {work.first + i, work.first + i + 1};
  // The slice completes the sums from `left` on, which become one.
  size_t left = open.size() - 1;
  Range run = own.run;
  while (left > 0 && open[left - 1].sum->lane == own.lane &&
         are_siblings(open[left - 1].sum->run, run, work.slices)) {
    run.first = open[--left].sum->run.first;
  }
  const auto join_down = [&](const Range& floats) {
    for (size_t k = open.size() - 1; k > left; --k) join(*open[k - 1].sum, *open[k].sum, floats);
  };

  // In the last slice, each layer's gradient leaves while the layers before it are at work.
  size_t joined_from = shape_.dense;
  const auto finished = [&](size_t first) {
    if (first == 0 || joined_from - first < kPieceFloats) return;
    join_down({first, std::exchange(joined_from, first)});
    const size_t before = pieces_.size();
    fetch(open[left], first);
    for (size_t k = before; k < pieces_.size(); ++k) pieces_[k].second.run = run;
  };
  const bool last = planes_ == 0 && lanes_.size() == 1 && i + 1 == work.feeds.size();
  terms_[i] = lane.run_slice(work.feeds[i], work.step, shape_, own,
                             last ? std::function<void(size_t)>(finished) : nullptr);
  weights_[i].clear();
  weights_[i].append(lane.term_weights());
  samples_[i] = work.feeds[i].samples;

  join_down({0, joined_from});
  join_down({shape_.dense, shape_.floats()});
  for (; open.size() > left + 1; open.pop_back()) open.end()[-2].sum->cover(*open.back().sum);
}

void GpuBackend::join_lanes(size_t slices, std::vector<Open>& open) {
  std::vector<Range> runs;
  runs.reserve(open.size());
  for (const Open& each : open) runs.push_back(each.sum->run);
  const std::vector<TreeAdd> adds = tree_adds(runs, slices);
  // Room is made first: allocating may wait for the GPU, and so for an exchange.
  std::vector<std::shared_ptr<RunSum>> arrivals(lanes_.size());
  for (const TreeAdd& add : adds) {
    const size_t lane = open[add.left].sum->lane;
    if (!arrivals[lane]) arrivals[lane] = lanes_[lane]->new_sum(shape_);
  }
  for (const TreeAdd& add : adds) {
    RunSum& left = *open[add.left].sum;
    const std::shared_ptr<RunSum> right = std::move(open[add.right].sum);
    const RunSum* addend = right.get();
    if (right->lane != left.lane) {
      addend = arrivals[left.lane].get();
      lanes_[left.lane]->queue().flush();
      lanes_[right->lane]->queue().flush();
      exchange_.move(right->lane, right->values.data(), left.lane, addend->values.data(),
                     shape_.floats());
    }
    join(left, *addend, {0, shape_.floats()});
    left.cover(*right);
  }
  std::erase_if(open, [](const Open& each) { return !each.sum; });
}

Push GpuBackend::to_push(const StepWork& work, const Open& run) {
  const Range& slices = run.sum->run;
  std::vector<Range> runs;
  std::vector<Totals> totals;
  for (size_t slice = slices.first; slice < slices.end; ++slice) {
    runs.push_back({slice, slice + 1});
    const size_t i = slice - work.first;
    totals.push_back(totals_of(terms_[i], weights_[i], samples_[i]));
  }
  for (const TreeAdd& add : tree_adds(runs, work.slices)) totals[add.left] += totals[add.right];

  Landing& landing = *run.landing;
  const size_t dense = planes_ > 0 ? 0 : shape_.dense;
  Push push{work.step, slices, totals[0], {run.landing, {landing.pinned.data(), dense}}};
  landing.ids.resize(shape_.ids.size());
  for (size_t t = 0; t < shape_.ids.size(); ++t) {
    const size_t dim = program_.specs().tables[t].dim;
    push.tables.push_back(present_rows(run.landing, shape_.ids[t], run.sum->present[t], dim,
                                       landing.pinned.data() + dense + shape_.offsets[t],
                                       landing.ids[t]));
  }
  return push;
}

std::vector<Push> GpuBackend::compute_pushes(const StepWork& work) {
  whole_.reset();
  pieces_.clear();
  terms_.resize(work.feeds.size());
  weights_.resize(work.feeds.size());
  samples_.resize(work.feeds.size());
  while (lanes_.size() < std::min(ordinals_.size(), work.feeds.size())) add_lane();
  spread_parameters();

  std::vector<Open> open;
  for (size_t l = 0; l < lanes_.size(); ++l) {
    const Range mine = even_part(work.feeds.size(), lanes_.size(), l);
    for (size_t i = mine.first; i < mine.end; ++i) {
      if (work.poll) work.poll();
      run_slice(work, i, *lanes_[l], open);
    }
    lanes_[l]->queue().flush();
  }
  if (lanes_.size() > 1) {
    join_lanes(work.slices, open);
    if (work.meanwhile) work.meanwhile();
    exchange_.finish();
  }
  if (planes_ > 0) measure(*(whole_ = open[0].sum));
  for (Open& run : open) fetch(run, 0);
  for (const auto& lane : lanes_) lane->queue().close();

  for (auto& [mark, piece] : pieces_) {
    if (!work.early) break;
    await(mark);
    piece.step = work.step;
    work.early(piece);
  }
  pieces_.clear();
  if (lanes_.size() == 1 && work.meanwhile) work.meanwhile();
  for (const auto& lane : lanes_) lane->queue().finish();
  uploading_ = false;

  std::vector<Push> pushes;
  pushes.reserve(open.size());
  for (const Open& run : open) pushes.push_back(to_push(work, run));
  return pushes;
}

std::vector<Push> GpuBackend::gradient(const StepWork& work) {
  if (work.feeds.empty()) return {};
  return guarded([&] { return compute_pushes(work); });
}

}  // namespace oarlock::gpu
