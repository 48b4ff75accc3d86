// The part of Store that keeps rows beyond its memory in a file.

#include <algorithm>

#include "pserver/store/spill.h"
#include "pserver/store/store.h"

namespace oarlock {

void Store::start_spilling() {
  using Members = std::vector<SpilledRows::MemberSpec>;
  std::vector<std::vector<size_t>> sets = options_.spill.groups;
  std::vector<bool> grouped(states_.size());
  for (const std::vector<size_t>& set : sets) {
    for (const size_t t : set) grouped[t] = true;
  }
  for (size_t t = 0; t < states_.size(); ++t) {
    if (!grouped[t]) sets.push_back({t});
  }
  std::vector<Members> groups;
  for (const std::vector<size_t>& set : sets) {
    // An id has rows or counts, and a record with room for both would be mostly empty.
    Members counts;
    groups.emplace_back();
    for (const size_t t : set) {
      const bool evicts = options_.bounds[t].evicts();
      const SpilledRows::MemberSpec member{t, evicts};
      if (!groups.back().empty() &&
          SpilledRows::record_bytes(tables_, groups.back()) + tables_[t].width() * sizeof(float) >
              SpillFile::kPageBytes) {
        groups.emplace_back();
      }
      groups.back().push_back(member);
      if (counts_ids(t)) counts.push_back({states_[t].counts, evicts});
    }
    if (!counts.empty()) groups.push_back(counts);
  }
  spill_ = std::make_shared<Spill>(options_.spill, tables_, groups, *pool_);
}

TieredTable Store::tiered(size_t table) {
  if (spill_) return spill_->tiered(tables_, table);
  return TieredTable(table < states_.size() ? ledger(table) : tables_[table]);
}

size_t Store::spilled_rows(size_t table) const { return spill_ ? spill_->rows(table) : 0; }

size_t Store::spill_index_bytes(size_t table) const {
  return spill_ ? spill_->memory_bytes(table) : 0;
}

std::vector<std::vector<size_t>> Store::table_groups() const {
  std::vector<std::vector<size_t>> groups(spill_ ? spill_->groups() : tables_.size());
  for (size_t g = 0; g < groups.size(); ++g) {
    for (size_t m = 0; spill_ && m < spill_->group(g).members(); ++m)
      groups[g].push_back(spill_->group(g).table(m));
    if (!spill_) groups[g] = {g};
  }
  return groups;
}

SpillProgress Store::spill_progress() const {
  if (!spill_) return {};
  SpillProgress progress = spill_->progress();
  for (size_t t = 0; t < states_.size(); ++t) progress.rows += spill_->rows(t);
  for (const Table& table : tables_) progress.movable_bytes += table.bytes();
  return progress;
}

bool Store::fits(size_t limit) const {
  const SpillProgress spill = spill_progress();
  return spill.problem.empty() && bytes() - spill.movable_bytes <= limit;
}

// A table's counts of waiting ids are asked for by the table's own ids.
std::vector<std::span<const Id>> Store::with_counts(std::vector<std::span<const Id>> ids) const {
  ids.resize(tables_.size());
  for (size_t t = 0; t < states_.size(); ++t) {
    if (counts_ids(t)) ids[states_[t].counts] = ids[t];
  }
  return ids;
}

std::vector<std::span<const Id>> Store::ids_of(const GradientView& gradient) const {
  std::vector<std::span<const Id>> ids;
  ids.reserve(tables_.size());
  for (const SparseView& table : gradient.tables) ids.push_back(table.ids);
  return with_counts(std::move(ids));
}

void Store::prefetch(uint64_t step, std::span<const Array<Id>> ids) {
  if (spill_) spill_->prefetch(tables_, step, with_counts({ids.begin(), ids.end()}));
}

void Store::take_prefetched(uint64_t step) {
  if (spill_) spill_->take_prefetched(tables_, step);
}

void Store::bring_in(std::span<const Array<Id>> ids) {
  if (!spill_) return;
  make_room(Urgency::kIfFarOver);
  spill_->bring_in(tables_, std::vector<std::span<const Id>>(ids.begin(), ids.end()));
}

void Store::bring_in(const GradientView& gradient) {
  if (spill_) spill_->bring_in(tables_, ids_of(gradient));
}

void Store::bring_in(size_t table, std::span<const Id> ids) {
  if (!spill_) return;
  std::vector<std::span<const Id>> lists(table + 1);
  lists[table] = ids;
  spill_->bring_in(tables_, lists);
}

void Store::settle_step(const GradientView& gradient) {
  if (!spill_) return;
  spill_->count_step(tables_, ids_of(gradient));
  make_room(Urgency::kNow);
}

void Store::make_room(Urgency urgency) {
  if (!spill_) return;
  const size_t limit = options_.spill.memory - std::min(dense_bytes(), options_.spill.memory);
  if (urgency != Urgency::kNow && !spill_->is_far_over(tables_, limit)) return;
  if (urgency == Urgency::kWhileLoading && !spill_->progress().problem.empty())
    throw Error("{}", describe_full(bytes(), spill_progress()));
  if (!spill_->make_room(tables_, limit)) return;
  for (TableState& state : states_) state.last_read.ids = {};  // Its rows' numbers are void.
}

void Store::clear_spilled(size_t table) {
  if (spill_) spill_->clear(table);
}

}  // namespace oarlock
