#include "launch/commands/spill_estimate.h"

#include <algorithm>
#include <cmath>

namespace oarlock {

void SampledUses::add(size_t table, std::span<const Id> ids) {
  constexpr size_t kMostSampled = size_t{1} << 20;
  const uint64_t salt = key_of(table + 1);
  for (const Id id : ids) {
    const uint64_t hash = key_of(id ^ salt);
    if (hash <= highest_) ++uses_[hash];
  }
  while (uses_.size() > kMostSampled) {
    highest_ /= 2;
    std::erase_if(uses_, [&](const auto& entry) { return entry.first > highest_; });
  }
}

std::vector<uint64_t> SampledUses::counts() const {
  std::vector<uint64_t> all;
  all.reserve(uses_.size());
  for (const auto& [hash, uses] : uses_) all.push_back(uses);
  std::ranges::sort(all, std::greater());
  return all;
}

SpillEstimate estimate_spill(const SampledUses& uses, std::span<const TableCosts> tables,
                             uint64_t memory, uint64_t steps) {
  double rows = 0;
  double bytes = 0;
  double index = 0;
  for (const TableCosts& table : tables) {
    rows += static_cast<double>(table.rows);
    bytes += static_cast<double>(table.rows) * table.row_bytes;
    index += static_cast<double>(table.rows) * table.index_bytes;
  }
  const auto room = static_cast<double>(memory);
  const double kept = bytes <= room ? 1 : std::max(0.0, room - index) / (bytes - index);

  // Each use falls into any step alike, and an id counts once in a step.
  const std::vector<uint64_t> sample = uses.counts();
  const double elsewhere = 1 - 1 / static_cast<double>(steps);
  double asked = 0;
  double missed = 0;
  for (size_t i = 0; i < sample.size(); ++i) {
    const double share_of_steps = 1 - std::pow(elsewhere, static_cast<double>(sample[i]));
    asked += share_of_steps;
    if (static_cast<double>(i) >= kept * static_cast<double>(sample.size()))
      missed += share_of_steps;
  }
  const auto memory_rows = static_cast<uint64_t>(kept * rows);
  return {.memory_rows = memory_rows,
          .spilled_rows = static_cast<uint64_t>(rows) - memory_rows,
          .index_bytes = static_cast<uint64_t>((1 - kept) * index),
          .disk_bytes = static_cast<uint64_t>((1 - kept) * bytes),
          .miss_rate = asked > 0 ? missed / asked : 0};
}

}  // namespace oarlock
