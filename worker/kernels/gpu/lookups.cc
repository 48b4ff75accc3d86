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
  const HostDevicePair<Scatter::Use> uses = queue_.input<Scatter::Use>(items);
  const Scatter job{rows, p.dim, starts.device, uses.device, p.weights, dy, dy_stride, sums.values};
  scatters_.push_back({p, &sums, job, starts.host, uses.host});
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

void GpuKernels::add_scatters() {
  if (scatters_.empty()) return;
  const HostDevicePair<Scatter> jobs = queue_.input<Scatter>(scatters_.size());
  pool_.run(scatters_.size(), [&](size_t i) {
    sort_uses(scatters_[i]);
    jobs.host[i] = scatters_[i].job;
  });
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
