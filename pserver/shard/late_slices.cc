#include "pserver/shard/late_slices.h"

#include <algorithm>

namespace oarlock {
namespace {

constexpr Millis kSchedulingDelay{5};  // What any process may wait for a core.
constexpr double kDrainRate = 0.1;
constexpr double kLateMillis = 30;
constexpr double kMostMillis = 100;  // So a slice is forgotten within a second.

}  // namespace

void LateSlices::note(Millis now, uint64_t step, std::optional<size_t> awaited, double held_share) {
  if (awaited && awaited == awaited_ && step == step_ && due_ && now > *due_)
    overdue_[*awaited] += static_cast<double>((now - std::max(noted_, *due_)).count());
  const double drained = kDrainRate * static_cast<double>((now - noted_).count());
  for (auto& [slice, time] : overdue_) time = std::min(time - drained, kMostMillis);
  std::erase_if(overdue_, [](const auto& entry) { return entry.second <= 0; });

  if (step != step_ || !awaited_) {
    began_ = now;
    due_.reset();
  }
  if (!due_ && 3 * held_share >= 1) due_ = now + (now - began_) + kSchedulingDelay;
  noted_ = now;
  step_ = step;
  awaited_ = awaited;
}

std::vector<uint32_t> LateSlices::late() const {
  std::vector<uint32_t> slices;
  for (const auto& [slice, time] : overdue_) {
    if (time >= kLateMillis) slices.push_back(slice);
  }
  return slices;
}

}  // namespace oarlock
