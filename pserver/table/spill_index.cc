#include "pserver/table/spill_index.h"

namespace oarlock {

size_t SpillIndex::first_not_below(uint64_t wanted) const {
  size_t place = home(wanted);
  while (hash(place) < wanted) ++place;
  return place;
}

std::optional<size_t> SpillIndex::find(Id id) const {
  if (size_ == 0) return std::nullopt;
  const uint64_t wanted = hash_of(id);
  const size_t place = first_not_below(wanted);
  return hash(place) == wanted && !is_free(place) ? std::optional(place) : std::nullopt;
}

size_t SpillIndex::insert(Id id, uint32_t slot) {
  const auto count = static_cast<double>(size_ + 1);
  if (count > kMostLoad * static_cast<double>(homes_))
    rebuild(static_cast<size_t>(count / kLeastLoad) + 1);
  const uint64_t own = hash_of(id);
  while (true) {
    const size_t place = first_not_below(own);
    size_t free = place;
    while (!is_free(free)) ++free;
    if (free + 1 == places()) {
      rebuild(homes_ + homes_ / 64 + 1);
      continue;
    }
    std::memmove(at(place + 1), at(place), (free - place) * stride_);
    std::memcpy(at(place), &own, sizeof(own));
    set_slot(place, slot);
    ++size_;
    return place;
  }
}

void SpillIndex::erase(size_t place) {
  constexpr double kShrinkAtLoad = 0.7;
  size_t end = place + 1;
  while (!is_free(end) && home(hash(end)) < end) ++end;
  std::memmove(at(place), at(place + 1), (end - place - 1) * stride_);
  std::memset(at(end - 1), 0xff, stride_);
  const auto count = static_cast<double>(--size_);
  if (count + 4 < kShrinkAtLoad * static_cast<double>(homes_))
    rebuild(static_cast<size_t>(count / kLeastLoad) + 1);
}

// The entries keep their order, so this is one pass.
void SpillIndex::rebuild(size_t homes) {
  homes_ = homes;
  size_t end = 0;
  for (size_t place = 0; place < places(); ++place) {
    if (!is_free(place)) end = std::max(end, home(hash(place))) + 1;
  }
  Buffer<char> fresh;
  fresh.assign((std::max(homes, end) + std::min<size_t>(homes / 64, 64) + 2) * stride_, -1);
  for (size_t place = 0, next = 0; place < places(); ++place) {
    if (is_free(place)) continue;
    next = std::max(next, home(hash(place)));
    std::memcpy(&fresh[next++ * stride_], at(place), stride_);
  }
  entries_ = std::move(fresh);
}

}  // namespace oarlock
