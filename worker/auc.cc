#include "worker/auc.h"

#include <algorithm>
#include <bit>

namespace oarlock {

void Auc::add(float score, bool positive) {
  // These bits order like the floats. Adding zero makes -0 equal to +0.
  const auto bits = std::bit_cast<uint32_t>(score + 0.0F);
  const uint32_t key = (bits >> 31) != 0 ? ~bits : bits | 0x8000'0000;
  bins_.push_back({key, positive ? 0U : 1U, positive ? 1U : 0U});
  if (bins_.size() >= 2 * most_scores_) compact();
}

void Auc::compact() {
  std::sort(bins_.begin(), bins_.end(), [](const Bin& a, const Bin& b) { return a.key < b.key; });
  while (true) {
    size_t kept = 0;
    for (Bin bin : bins_) {
      bin.key &= mask_;
      if (kept > 0 && bins_[kept - 1].key == bin.key) {
        bins_[kept - 1].negatives += bin.negatives;
        bins_[kept - 1].positives += bin.positives;
      } else {
        bins_[kept++] = bin;
      }
    }
    bins_.resize(kept);
    if (kept <= most_scores_) return;
    mask_ <<= 1;
  }
}

std::optional<double> Auc::value() {
  compact();
  double negatives = 0;
  double positives = 0;
  double wins = 0;
  for (const Bin& bin : bins_) {
    const auto here = static_cast<double>(bin.negatives);
    wins += static_cast<double>(bin.positives) * (negatives + here / 2);
    negatives += here;
    positives += static_cast<double>(bin.positives);
  }
  if (negatives == 0 || positives == 0) return std::nullopt;
  return wins / (negatives * positives);
}

}  // namespace oarlock
