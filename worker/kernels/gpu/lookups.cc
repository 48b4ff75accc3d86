#include <bit>
#include <numeric>
#include <utility>

#include "worker/kernels/gpu/gpu_kernels.h"

namespace oarlock::gpu {
namespace {

template <typename Job>
Batch<Job> batch_of(const HostDevicePair<Job>& jobs, size_t count) {
  size_t most = 1;
  for (size_t i = 0; i < count; ++i) most = std::max(most, jobs.host[i].threads());
  return {jobs.device, count, static_cast<size_t>(std::bit_width(most - 1))};
}

}  // namespace

Lists GpuKernels::place_lists(const Segments& segments) {
  if (segments.starts == nullptr) return {segments.count, {}, segments.length};
  return {segments.count, queue_.place(segments.starts, segments.count + 1)};
}

void GpuKernels::gather(const float* x, std::span<const uint32_t> rows, size_t width, float* y) {
  queue().add(Gather{rows.size(), width, queue().place(rows.data(), rows.size()), x, y});
}

void GpuKernels::pool(const Pooling& p, const float* rows, float* y, size_t y_stride) {
  add_scatters();
  Pool job{place_lists(p.segments), p.dim, p.mean, {}, p.weights, rows, y, y_stride};
  if (p.slots == nullptr) return queue().add(job);
  // Lookups read nothing but tables, so none depends on another.
  job.slots = queue_.place(p.slots, p.segments.items());
  lookups_.push_back(job);
}

void GpuKernels::add_lookups() {
  if (lookups_.empty()) return;
  const HostDevicePair<Pool> jobs = queue_.input<Pool>(lookups_.size());
  std::copy(lookups_.begin(), lookups_.end(), jobs.host);
  queue_.add(batch_of(jobs, lookups_.size()));
  lookups_.clear();
}

void GpuKernels::pool_backward(const Pooling& p, const float* dy, float* dx) {
  queue().add(PoolBackward{place_lists(p.segments), p.dim, p.mean, p.weights, dy, dx});
}

void GpuKernels::scatter(const Pooling& p, const float* dy, size_t dy_stride, RowSums& sums) {
  add_lookups();
  const auto same_table = [&](const PendingScatter& other) { return other.sums == &sums; };
  if (std::any_of(scatters_.begin(), scatters_.end(), same_table)) add_scatters();

  const size_t items = p.segments.items();
  const size_t rows = items == 0 ? 0 : *std::max_element(p.slots, p.slots + items) + 1;
  const HostDevicePair<uint32_t> starts = queue_.input<uint32_t>(rows + 2);
  const size_t capacity = ChunkSums::most_chunks(items);
  const auto first_chunks = queue_.input<uint32_t>(capacity > 0 ? rows : 0);
  const auto sorted = queue_.input<Uses::Use>(items);
  const auto chunks = queue_.input<ChunkSums::Chunk>(capacity);
  const Uses uses{sorted.device, p.weights, dy, dy_stride};
  scatters_.push_back(
      {.pooling = p,
       .sums = &sums,
       .job = {.rows = rows,
               .dim = p.dim,
               .starts = starts.device,
               .first_chunks = first_chunks.device,
               .uses = uses,
               .sums = sums.values},
       .chunk_job = {.capacity = capacity, .dim = p.dim, .chunks = chunks.device, .uses = uses},
       .starts = starts.host,
       .first_chunks = first_chunks.host,
       .uses = sorted.host,
       .chunks = chunks.host});
}

// A counting sort. starts[row + 1] moves from the row's first use to its end, where it belongs.
void GpuKernels::sort_uses(const PendingScatter& scatter) {
  const Pooling& p = scatter.pooling;
  RowSums& sums = *scatter.sums;
  uint32_t* starts = scatter.starts;
  std::fill_n(starts, scatter.job.rows + 2, 0);
  for (const uint32_t row : std::span(p.slots, p.segments.items())) {
    ++starts[row + 2];
    sums.touched[sums.count] = row;
    sums.count += 1 - std::exchange(sums.present[row], 1);
  }
  std::partial_sum(starts, starts + scatter.job.rows + 2, starts);
  for (uint32_t list = 0; list < p.segments.count; ++list) {
    const auto first = static_cast<uint32_t>(p.segments.first(list));
    const auto end = static_cast<uint32_t>(p.segments.first(list + 1));
    for (uint32_t item = first; item < end; ++item) {
      scatter.uses[starts[p.slots[item] + 1]++] = {item, list, p.mean ? end - first : 1};
    }
  }
}

void GpuKernels::cut_hot_rows(PendingScatter& scatter) {
  size_t& count = scatter.chunk_job.count;
  for (size_t row = 0; row < scatter.job.rows; ++row) {
    const uint32_t end = scatter.starts[row + 1];
    if (end - scatter.starts[row] <= kChunkUses) continue;
    scatter.first_chunks[row] = static_cast<uint32_t>(count);
    for (uint32_t first = scatter.starts[row]; first < end; first += kChunkUses)
      scatter.chunks[count++] = {first, std::min<uint32_t>(end, first + kChunkUses)};
  }
}

void GpuKernels::add_scatters() {
  if (scatters_.empty()) return;
  size_t floats = 0;
  for (const PendingScatter& scatter : scatters_) floats += scatter.chunk_job.threads();
  float* chunk_sums = chunk_sums_.reserve(queue_, floats);
  for (PendingScatter& scatter : scatters_) {
    scatter.job.chunk_sums = chunk_sums;
    scatter.chunk_job.sums = chunk_sums;
    chunk_sums += scatter.chunk_job.threads();
  }
  const auto chunk_jobs = queue_.input<ChunkSums>(scatters_.size());
  const auto jobs = queue_.input<Scatter>(scatters_.size());
  pool_.run(scatters_.size(), [&](size_t i) {
    sort_uses(scatters_[i]);
    cut_hot_rows(scatters_[i]);
    chunk_jobs.host[i] = scatters_[i].chunk_job;
    jobs.host[i] = scatters_[i].job;
  });
  if (floats > 0) queue_.add(batch_of(chunk_jobs, scatters_.size()));
  queue_.add(batch_of(jobs, scatters_.size()));
  scatters_.clear();
}

void GpuKernels::interact(const Segments& segments, size_t dim, const float* x, float* sums,
                          float* y) {
  queue().add(Interact{place_lists(segments), dim, x, sums, y});
}

void GpuKernels::interact_backward(const Segments& segments, size_t dim, const float* x,
                                   const float* sums, const float* dy, float* dx) {
  queue().add(InteractBackward{place_lists(segments), dim, x, sums, dy, dx});
}

}  // namespace oarlock::gpu
