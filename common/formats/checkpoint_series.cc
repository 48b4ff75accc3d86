#include "common/formats/checkpoint_series.h"

#include <algorithm>

namespace oarlock {
namespace {

// A folder with n times this many checkpoints is listed at every nth commit.
constexpr size_t kListedPerCommit = 32;

}  // namespace

void CheckpointSeries::remove_passed_parts(std::span<const PartName> taken) {
  if (collections_until_listing_ > 0) {
    --collections_until_listing_;
    return;
  }
  const size_t waiting = folder_.remove_passed_parts(taken[0].generation, taken[0].step);
  collections_until_listing_ = waiting / taken.size() / kListedPerCommit;
}

// The checkpoints that need a base follow it directly, up to the next full one.
bool CheckpointSeries::is_base(uint64_t step) {
  for (auto later = steps_.upper_bound(step); later != steps_.end(); ++later) {
    if (!bases_.contains(*later)) bases_[*later] = folder_.bases_of({*later});
    const std::set<uint64_t>& bases = bases_[*later];
    if (bases.empty() || bases.contains(step)) return !bases.empty();
  }
  return false;
}

void CheckpointSeries::commit(uint64_t number, const Manifest& manifest, size_t keep,
                              const std::set<uint64_t>& spared, std::span<const PartName> parts) {
  // Listing the folder notices the checkpoints that a user has removed, and clears away leftovers.
  const bool lists = commits_until_listing_ == 0;
  if (lists) {
    const std::vector<uint64_t> found = folder_.steps();
    steps_ = {found.begin(), found.end()};
  }
  commits_until_listing_ = lists ? steps_.size() / kListedPerCommit : commits_until_listing_ - 1;

  const uint64_t step = std::max(manifest.step, steps_.empty() ? 0 : *steps_.rbegin() + 1);
  folder_.finish(number, manifest, step, parts, require_run_);
  require_run_();
  if (!parts.empty()) remove_passed_parts(parts);
  steps_.insert(step);
  // Newest first, so that a base goes together with the last checkpoint that needs it.
  const auto first_kept = std::next(
      steps_.begin(), static_cast<ptrdiff_t>(steps_.size() - std::min(keep, steps_.size())));
  for (const uint64_t old : std::vector(std::make_reverse_iterator(first_kept), steps_.rend())) {
    if (spared.contains(old) || is_base(old)) continue;
    if (path_exists(folder_.finished(old))) folder_.remove(old);
    steps_.erase(old);
    bases_.erase(old);
  }
  if (lists) folder_.remove_pending(number);
}

}  // namespace oarlock
