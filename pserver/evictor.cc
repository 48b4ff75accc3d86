#include "pserver/evictor.h"

#include <algorithm>
#include <tuple>

namespace oarlock {

void Evictor::evict(Table& table) {
  if (after_steps_ == 0 && max_rows_ == 0) return;
  const Range& all = table.partitions();
  for (size_t p = all.first + partitions_.size(); p < all.end; ++p) {
    partitions_.push_back({max_rows_ > 0 ? even_part(max_rows_, kPartitions, p).size() : SIZE_MAX});
  }
  const auto remove_chosen = [&] {
    table.remove(chosen_);
    chosen_.clear();
  };
  for (size_t p = all.first; p < all.end; ++p) {
    auto& [most_rows, oldest, floor] = partitions_[p - all.first];
    for (size_t rows = table.rows_in(p); rows > 0;) {
      if (rows <= most_rows && !expired(table, oldest.empty() ? floor : oldest.back().date)) break;
      if (oldest.empty()) {
        remove_chosen();
        list_oldest(table, table.neighbours(p));
        continue;
      }
      const auto [date, id] = oldest.back();
      oldest.pop_back();
      const float* row = table.find(id);
      if (row == nullptr || table.date(row) != date) continue;
      chosen_.push_back(id);
      --rows;
    }
  }
  remove_chosen();
}

void Evictor::list_oldest(const Table& table, const Range& neighbours) {
  // Beyond those that are due. Listing reads every row, so this share bounds its cost for each.
  constexpr size_t kSpareShare = 4;
  constexpr size_t kLeastSpare = 16;
  std::vector<std::vector<Candidate>> lists(neighbours.size());
  for (size_t i = 0; i < lists.size(); ++i) lists[i].reserve(table.rows_in(neighbours.first + i));
  table.for_each_row(neighbours, [&](Table::Entry entry) {
    lists[partition_of(entry.id) - neighbours.first].push_back({table.date(entry.row), entry.id});
  });
  const auto newer = [](const Candidate& a, const Candidate& b) {
    return std::tie(a.date, a.id) > std::tie(b.date, b.id);
  };
  for (size_t i = 0; i < lists.size(); ++i) {
    std::vector<Candidate>& rows = lists[i];
    Partition& partition = partitions_[neighbours.first + i - table.partitions().first];
    const size_t due = std::max<size_t>(
        rows.size() - std::min(rows.size(), partition.most_rows),
        std::ranges::count_if(rows, [&](const Candidate& c) { return expired(table, c.date); }));
    const size_t kept =
        std::min(rows.size(), due + std::max(kLeastSpare, rows.size() / kSpareShare));
    const auto first = rows.end() - static_cast<ptrdiff_t>(kept);
    std::nth_element(rows.begin(), first, rows.end(), newer);
    std::sort(first, rows.end(), newer);
    partition.oldest = std::vector(first, rows.end());
    partition.floor = kept < rows.size() ? first->date : table.today();
  }
}

}  // namespace oarlock
