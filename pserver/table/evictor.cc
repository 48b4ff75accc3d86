#include "pserver/table/evictor.h"

#include <algorithm>
#include <functional>

namespace oarlock {
namespace {

bool is_current(const TieredTable& table, const RowAge& listed) {
  return table.date_of(listed.id) == listed.date;
}

}  // namespace

void Evictor::evict(const TieredTable& table, std::span<const uint64_t> shares,
                    Buffer<Id>* removed) {
  if (after_steps_ == 0 && shares.empty()) return;
  const Range& all = table.partitions();
  const auto remove_chosen = [&] {
    table.remove(chosen_);
    if (removed != nullptr) removed->append(chosen_);
    chosen_.clear();
  };
  for (size_t p = all.first; p < all.end; ++p) {
    auto& [oldest, floor] = partitions_[p - all.first];
    const size_t most = shares.empty() ? SIZE_MAX : shares[p];
    for (size_t rows = table.rows_in(p); rows > 0;) {
      if (rows <= most && !expired(oldest.empty() ? floor : oldest.back().date, table.today()))
        break;
      if (oldest.empty()) {
        remove_chosen();
        list_oldest(table, table.neighbours(p), 2 * (rows - std::min(rows, most)));
        continue;
      }
      const RowAge row = oldest.back();
      oldest.pop_back();
      if (!is_current(table, row)) continue;
      chosen_.push_back(row.id);
      --rows;
    }
  }
  remove_chosen();
}

Surplus Evictor::surplus(const TieredTable& table, const Step& step, uint64_t max_rows) {
  // Where partitions hold few rows, those that the step adds to might have none to spare, so every
  // partition offers a candidate.
  const bool all_offer = max_rows < 16 * kPartitions;
  const Range& all = table.partitions();
  int64_t surplus = 0;
  std::vector<RowAge> candidates;
  std::vector<Id> smallest;
  for (size_t p = all.first, end = 0; p < all.end; ++p) {
    const size_t first = end;
    size_t added = 0;
    for (; end < step.ids.size() && partition_of(step.ids[end]) == p; ++end)
      added += step.is_new[end];
    const std::span<const Id> used = std::span(step.ids).subspan(first, end - first);
    const size_t idle = table.rows_in(p) + added - used.size();
    const size_t wanted = added > 0 || all_offer ? added + 1 : 0;
    const size_t full = candidates.size() + wanted;
    const size_t expiring = find_oldest(table, p, used, idle, wanted, step.date, candidates);
    smallest.resize(std::min(full - candidates.size(), used.size()));
    std::ranges::partial_sort_copy(used, smallest);
    for (const Id id : smallest) candidates.push_back({step.date, id});
    surplus += static_cast<int64_t>(idle - expiring + used.size()) -
               static_cast<int64_t>(even_part(max_rows, kPartitions, p).size());
  }
  return {surplus, Array<RowAge>(std::move(candidates))};
}

void Evictor::list_expiring(const TieredTable& table, uint64_t date, std::vector<Id>& ids) {
  const Range& all = table.partitions();
  std::vector<RowAge> none;
  for (size_t p = all.first; after_steps_ > 0 && p < all.end; ++p) {
    // That leaves just those rows at the end of the partition's list.
    const size_t count = find_oldest(table, p, {}, table.rows_in(p), 0, date, none);
    for (const RowAge& row : std::span(partitions_[p - all.first].oldest).last(count))
      ids.push_back(row.id);
  }
}

size_t Evictor::find_oldest(const TieredTable& table, size_t partition, std::span<const Id> used,
                            size_t idle, size_t wanted, uint64_t today,
                            std::vector<RowAge>& found) {
  auto& [oldest, floor] = partitions_[partition - table.partitions().first];
  const size_t before = found.size();
  const auto suffices = [&](uint64_t next_date) {
    return found.size() - before == wanted && !expired(next_date, today);
  };
  for (size_t least = used.size() + wanted + 1;; least *= 2) {
    found.resize(before);
    size_t expiring = 0;
    // Entries that are out of date leave the list, and the others close up.
    auto unread = oldest.end();
    auto kept = oldest.end();
    while (unread != oldest.begin() && !suffices(unread[-1].date)) {
      const RowAge row = *--unread;
      if (!is_current(table, row)) continue;
      *--kept = row;
      if (std::ranges::binary_search(used, key_of(row.id), {}, key_of)) continue;
      expired(row.date, today) ? void(++expiring) : found.push_back(row);
    }
    const bool done =
        unread != oldest.begin() || suffices(floor) || expiring + found.size() - before == idle;
    oldest.erase(unread, kept);
    if (done) return expiring;
    list_oldest(table, table.neighbours(partition), least + 2 * expiring);
  }
}

void Evictor::list_oldest(const TieredTable& table, const Range& neighbours, size_t least) {
  // Listing reads every row, so this share bounds its cost for each row that is evicted.
  constexpr size_t kSpareShare = 4;
  constexpr size_t kLeastSpare = 16;
  std::vector<std::vector<RowAge>> lists(neighbours.size());
  for (size_t i = 0; i < lists.size(); ++i) lists[i].reserve(table.rows_in(neighbours.first + i));
  table.for_each_date(neighbours, [&](const RowAge& row) {
    lists[partition_of(row.id) - neighbours.first].push_back(row);
  });
  for (size_t i = 0; i < lists.size(); ++i) {
    std::vector<RowAge>& rows = lists[i];
    Partition& partition = partitions_[neighbours.first + i - table.partitions().first];
    const size_t due = std::ranges::count_if(
        rows, [&](const RowAge& row) { return expired(row.date, table.today()); });
    const size_t kept =
        std::min(rows.size(), due + least + std::max(kLeastSpare, rows.size() / kSpareShare));
    const auto first = rows.end() - static_cast<ptrdiff_t>(kept);
    std::nth_element(rows.begin(), first, rows.end(), std::greater());
    std::sort(first, rows.end(), std::greater());
    partition.oldest = std::vector(first, rows.end());
    partition.floor = kept < rows.size() ? first->date : table.today();
  }
}

}  // namespace oarlock
