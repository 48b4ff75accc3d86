#include "worker/data/quantiles.h"

#include <algorithm>
#include <functional>

#include "common/core/ids.h"

namespace oarlock {
namespace {

struct Run {
  double value;
  size_t count;
};

std::vector<Run> runs_of(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  std::vector<Run> runs;
  for (const double value : values) {
    if (runs.empty() || runs.back().value != value) runs.push_back({value, 0});
    ++runs.back().count;
  }
  return runs;
}

// The runs of equal values that get a bucket of their own: each holds at least a fair share of what
// the larger ones leave.
struct Heavy {
  Heavy(const std::vector<Run>& runs, size_t total, size_t buckets) : light_values(total) {
    std::vector<size_t> counts(runs.size());
    std::transform(runs.begin(), runs.end(), counts.begin(), [](Run run) { return run.count; });
    std::sort(counts.begin(), counts.end(), std::greater());
    for (const size_t size : counts) {
      if (size * (buckets - count) < light_values) break;
      least = size;
      light_values -= size;
      ++count;
    }
  }

  size_t least = SIZE_MAX;
  size_t count = 0;
  size_t light_values;
};

}  // namespace

void Quantiles::add(double value) {
  if (++seen_ <= kSample) return sample_.push_back(value);
  const uint64_t slot = key_of(seen_) % seen_;
  if (slot < kSample) sample_[slot] = value;
}

std::vector<double> Quantiles::boundaries(size_t buckets) const {
  const std::vector<Run> runs = runs_of(sample_);
  Heavy ahead(runs, sample_.size(), buckets);
  size_t spare = buckets - ahead.count;  // Buckets that light runs may still open.
  size_t filled = 0;
  size_t share = 0;  // The count that the open bucket should get. 0 if a heavy run has it.
  std::vector<double> cuts;
  for (const Run& run : runs) {
    const bool heavy = run.count >= ahead.least;
    if (heavy || (spare > 0 && filled + run.count / 2 >= share)) {
      if (filled > 0) cuts.push_back(run.value);
      filled = 0;
      share = heavy ? 0 : (ahead.light_values + spare - 1) / spare;
      spare -= !heavy;
    }
    filled += run.count;
    if (!heavy) ahead.light_values -= run.count;
  }
  return cuts;
}

}  // namespace oarlock
