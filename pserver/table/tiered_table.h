#pragma once

#include "pserver/table/spilled_rows.h"

namespace oarlock {

// Which rows a table has and how old they are, whether in memory or spilled. Nothing here reads the
// disk. It owns neither tier.
class TieredTable {
 public:
  explicit TieredTable(Table& table, SpilledRows* spilled = nullptr, size_t member = 0)
      : table_(table), spilled_(spilled), member_(member) {}

  const Range& partitions() const { return table_.partitions(); }
  Range neighbours(size_t partition) const { return table_.neighbours(partition); }
  uint64_t today() const { return table_.today(); }

  // The rest is for a table that evicts.
  size_t rows_in(size_t partition) const {
    return table_.rows_in(partition) + (has_spilled() ? spilled_->rows_in(member_, partition) : 0);
  }

  // Nothing if the id has no row.
  std::optional<uint64_t> date_of(Id id) const {
    if (const float* row = table_.find(id)) return table_.date(row);
    return has_spilled() ? spilled_->date_of(member_, id) : std::nullopt;
  }

  // As Table::for_each_row.
  template <typename Visit>
  void for_each_date(const Range& neighbours, const Visit& visit) const {
    table_.for_each_row(neighbours, [&](Table::Entry entry) {
      visit(RowAge{table_.date(entry.row), entry.id});
    });
    if (has_spilled()) spilled_->for_each_date(member_, neighbours, visit);
  }

  // As Table::remove.
  void remove(std::span<const Id> ids) const {
    if (!has_spilled()) return table_.remove(ids);
    Buffer<Id> in_memory;
    for (const Id id : ids) {
      if (!spilled_->remove(member_, id)) in_memory.push_back(id);
    }
    table_.remove(in_memory);
  }

 private:
  bool has_spilled() const { return spilled_ != nullptr && spilled_->rows(member_) > 0; }

  Table& table_;
  SpilledRows* spilled_;
  size_t member_;
};

}  // namespace oarlock
