#include "serving/auc.h"

#include <algorithm>
#include <bit>
#include <queue>
#include <span>

namespace oarlock {

void Auc::add(float score, bool positive, double weight) {
  // These bits order like the floats. Adding zero makes -0 equal to +0.
  const auto bits = std::bit_cast<uint32_t>(score + 0.0F);
  const uint32_t key = (bits >> 31) != 0 ? ~bits : bits | 0x8000'0000;
  bins_.push_back({key, positive ? 0 : weight, positive ? weight : 0});
  if (bins_.size() < 2 * most_scores_) return;
  compact();
  if (bins_.size() > most_scores_) spill();
}

void Auc::compact() {
  std::sort(bins_.begin(), bins_.end(), [](const Bin& a, const Bin& b) { return a.key < b.key; });
  size_t kept = 0;
  for (const Bin& bin : bins_) {
    if (kept > 0 && bins_[kept - 1].key == bin.key) {
      bins_[kept - 1].negatives += bin.negatives;
      bins_[kept - 1].positives += bin.positives;
    } else {
      bins_[kept++] = bin;
    }
  }
  bins_.resize(kept);
}

// The file stays mapped after its folder is removed, so even a kill leaves nothing from then on.
void Auc::spill() {
  const ScratchFolder folder;
  const Path path = folder.path() / "scores";
  write_file(path, {reinterpret_cast<const char*>(bins_.data()), bins_.size() * sizeof(Bin)},
             Durability::kVisible);
  runs_.push_back(std::make_unique<MappedFile>(path));
  bins_.clear();
}

std::optional<double> Auc::value() {
  compact();
  using Run = std::span<const Bin>;
  const auto later = [](const Run& a, const Run& b) { return a[0].key > b[0].key; };
  std::priority_queue<Run, std::vector<Run>, decltype(later)> rest(later);
  if (!bins_.empty()) rest.emplace(bins_);
  for (const auto& file : runs_) {
    rest.emplace(reinterpret_cast<const Bin*>(file->bytes().data()),
                 file->bytes().size() / sizeof(Bin));
  }

  double negatives = 0;
  double positives = 0;
  double wins = 0;
  for (size_t read = 0; !rest.empty();) {
    Bin ties{rest.top()[0].key, 0, 0};
    for (; !rest.empty() && rest.top()[0].key == ties.key; ++read) {
      const Run run = rest.top();
      rest.pop();
      ties.negatives += run[0].negatives;
      ties.positives += run[0].positives;
      if (run.size() > 1) rest.push(run.subspan(1));
    }
    wins += ties.positives * (negatives + ties.negatives / 2);
    negatives += ties.negatives;
    positives += ties.positives;
    if (read < most_scores_) continue;
    for (const auto& file : runs_) file->forget(0, file->bytes().size());
    read = 0;
  }
  if (negatives == 0 || positives == 0) return std::nullopt;
  return wins / (negatives * positives);
}

}  // namespace oarlock
