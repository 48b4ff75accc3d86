#include "pserver/store/spill.h"

#include <sys/stat.h>

#include <algorithm>
#include <numeric>
#include <utility>

namespace oarlock {
namespace {

// The memory beyond the limit that a small store may always use for a while.
constexpr size_t kSlackBytes = size_t{1} << 23;
// A sweep moves out the least used rows that it meets, and at least this share of them.
constexpr float kLeastLeavingShare = 0.125F;

size_t sum_over(std::span<const Table> tables, size_t (Table::*bytes)() const) {
  size_t sum = 0;
  for (const Table& table : tables) sum += (table.*bytes)();
  return sum;
}

size_t minus_or_zero(size_t a, size_t b) { return a - std::min(a, b); }

bool is_on_temporary_disk(const Path& file) {
  struct stat own {};
  struct stat temporary {};
  std::error_code absent;
  return stat(file.c_str(), &own) == 0 &&
         stat(std::filesystem::temp_directory_path(absent).c_str(), &temporary) == 0 &&
         own.st_dev == temporary.st_dev;
}

uint64_t free_bytes_beside(const Path& file) {
  std::error_code unknown;  // It then gives the highest number.
  return std::filesystem::space(file, unknown).available;
}

}  // namespace

Spill::Spill(const SpillOptions& options, std::span<const Table> tables,
             std::span<const std::vector<SpilledRows::MemberSpec>> groups, ThreadPool& pool)
    : options_(options),
      pool_(pool),
      file_(options.folder),
      places_(tables.size()),
      shares_temporary_disk_(is_on_temporary_disk(file_.path())) {
  groups_.reserve(groups.size());
  for (const std::vector<SpilledRows::MemberSpec>& members : groups) {
    for (size_t m = 0; m < members.size(); ++m) places_[members[m].table] = {groups_.size(), m};
    groups_.push_back({SpilledRows(file_, tables, members)});
  }
}

TieredTable Spill::tiered(std::span<Table> tables, size_t table) {
  const auto& [group, member] = places_[table];
  return TieredTable(tables[table], &groups_[group].rows, member);
}

size_t Spill::rows(size_t table) const {
  return groups_[places_[table].first].rows.rows(places_[table].second);
}

size_t Spill::memory_bytes(size_t table) const {
  const auto& [group, member] = places_[table];
  const SpilledRows& rows = groups_[group].rows;
  return even_part(rows.memory_bytes(), rows.members(), member).size();
}

size_t Spill::index_bytes() const {
  size_t bytes = 0;
  for (const Group& group : groups_) bytes += group.rows.memory_bytes();
  return bytes;
}

SpillProgress Spill::progress() const {
  return {.disk_bytes = file_.disk_bytes(),
          .miss_rate = lookups_ > 0 ? std::min(1.0, misses_ / lookups_) : 0,
          .problem = problem_};
}

void Spill::clear(size_t table) { groups_[places_[table].first].rows.clear(places_[table].second); }

// The members of a group mostly have the same ids, and each list is visited once.
void Spill::for_each_list(const Group& group, IdLists ids, const auto& visit) {
  std::span<const Id> last;
  for (size_t m = 0; m < group.rows.members(); ++m) {
    const size_t table = group.rows.table(m);
    if (table >= ids.size() || ids[table].empty() || std::ranges::equal(ids[table], last)) continue;
    visit(last = ids[table]);
  }
}

std::vector<ScatterReader::Read> Spill::reads_of(std::span<SpilledRows::Fetch> fetches) const {
  std::vector<ScatterReader::Read> reads;
  for (size_t g = 0; g < groups_.size(); ++g) groups_[g].rows.add_reads(fetches[g], reads);
  return reads;
}

void Spill::move_in(std::span<Table> tables, std::span<const SpilledRows::Fetch> fetches) {
  pool_.run(groups_.size(), [&](size_t g) {
    const size_t moved = groups_[g].rows.move_in(tables, fetches[g]);
    groups_[g].moved_in += moved;
    groups_[g].moved_in_since_halving += moved;
  });
}

void Spill::prefetch(std::span<Table> tables, uint64_t step, IdLists ids) {
  size_t bytes = 0;
  for (const Pending& each : pending_) bytes += each.bytes;
  if (file_.disk_bytes() == 0 || bytes > options_.memory / 8 + kSlackBytes) return;
  Pending next{step, nullptr, std::vector<SpilledRows::Fetch>(groups_.size())};
  pool_.run(groups_.size(), [&](size_t g) {
    const SpilledRows& rows = groups_[g].rows;
    Buffer<uint32_t> numbers;
    Buffer<Id> absent;
    std::span<const Id> located;
    for (size_t m = 0; m < rows.members(); ++m) {
      const std::span<const Id> own = ids[rows.table(m)];
      Table& table = tables[rows.table(m)];
      numbers.resize(own.size());
      table.find(own, numbers.data());
      absent.clear();
      for (size_t i = 0; i < own.size(); ++i)
        numbers[i] == RowIndex::kAbsent ? absent.push_back(own[i])
                                        : table.uses(numbers[i]).expect();
      if (!std::ranges::equal(own, std::exchange(located, own)))
        rows.locate(absent, next.fetches[g]);
    }
  });
  std::vector<ScatterReader::Read> reads = reads_of(next.fetches);
  if (reads.empty()) return;
  for (const SpilledRows::Fetch& fetch : next.fetches) next.bytes += fetch.records.size();
  next.hold = file_.hold();
  if (!prefetcher_) prefetcher_.emplace(file_);
  Pending& added = pending_.emplace_back(std::move(next));
  added.done = prefetcher_->start(std::move(reads));
}

void Spill::take_prefetched(std::span<Table> tables, uint64_t step) {
  for (auto next = pending_.begin(); next != pending_.end();) {
    if (next->step > step) {
      ++next;
      continue;
    }
    Pending due = std::move(*next);
    next = pending_.erase(next);
    due.done.get();
    move_in(tables, due.fetches);
  }
}

void Spill::bring_in(std::span<Table> tables, IdLists ids) {
  if (file_.disk_bytes() == 0) return;
  std::vector<SpilledRows::Fetch> fetches(groups_.size());
  pool_.run(groups_.size(), [&](size_t g) {
    Group& group = groups_[g];
    for_each_list(group, ids, [&](std::span<const Id> list) {
      if (group.rows.ids() == 0 || std::ranges::equal(list, group.resident)) return;
      group.rows.locate(list, fetches[g]);
      group.resident.clear();
      group.resident.append(list);
    });
  });
  std::vector<ScatterReader::Read> reads = reads_of(fetches);
  if (reads.empty()) return;
  try {
    reader_.read(reads);
    move_in(tables, fetches);
  } catch (...) {
    for (Group& group : groups_) group.resident.clear();
    throw;
  }
}

void Spill::count_step(std::span<const Table> tables, IdLists ids) {
  constexpr double kKept = 0.98;
  // After a snapshot the growth is that of several steps.
  const size_t grown = minus_or_zero(sum_over(tables, &Table::used_bytes), settled_bytes_);
  growth_ = growth_ == 0 ? grown : std::min(grown, 2 * growth_);
  misses_ *= kKept;
  lookups_ *= kKept;
  for (Group& group : groups_) {
    misses_ += static_cast<double>(std::exchange(group.moved_in, 0));
    for_each_list(group, ids,
                  [&](std::span<const Id> list) { lookups_ += static_cast<double>(list.size()); });
  }
}

bool Spill::is_far_over(std::span<const Table> tables, size_t limit) const {
  const size_t slack = std::max({limit / 8, std::min(2 * growth_, limit / 2), kSlackBytes});
  return sum_over(tables, &Table::used_bytes) > minus_or_zero(limit, index_bytes()) + slack;
}

// What a SpilledSnapshot writes: the rows in memory, and then one table at a time.
uint64_t Spill::scratch_bytes(std::span<const Table> tables) const {
  uint64_t largest = 0;
  for (size_t t = 0; t < tables.size(); ++t)
    largest = std::max(
        largest, (tables[t].rows() + rows(t)) * (sizeof(Id) + tables[t].width() * sizeof(float)));
  return sum_over(tables, &Table::used_bytes) + largest;
}

// If the file's disk fills, a checkpoint turns to $TMPDIR. Where that is the same disk, the job
// must stop while the checkpoint and its scratch files still fit.
void Spill::keep_room_for_checkpoint(std::span<const Table> tables) {
  constexpr uint64_t kLooksPerDoubling = 32;
  const uint64_t size = file_.disk_bytes();
  if (!shares_temporary_disk_ || size <= measured_at_ + measured_at_ / kLooksPerDoubling) return;
  measured_at_ = size;
  const uint64_t needed = scratch_bytes(tables) + sum_over(tables, &Table::used_bytes) + size;
  if (free_bytes_beside(file_.path()) >= needed + needed / 8) return;
  throw CannotSpill("the disk of {} is nearly full, and a checkpoint needs {:.0f} MB of it",
                    file_.path().string(), static_cast<double>(needed) / 1e6);
}

// Returns whether no table has a snapshot. Those are read quickly, so rows pile up meanwhile,
// unless that goes too far.
bool Spill::await_snapshots(std::span<Table> tables, size_t limit) {
  while (std::ranges::any_of(tables, &Table::has_snapshot)) {
    if (!is_far_over(tables, limit)) return false;
    std::this_thread::sleep_for(Millis(1));
  }
  for (Table& table : tables) table.drop_released_snapshot();
  return true;
}

bool Spill::make_room(std::span<Table> tables, size_t limit) {
  if (!problem_.empty() || !await_snapshots(tables, limit)) return false;
  size_t used = sum_over(tables, &Table::used_bytes);
  const auto target = [&] {
    const size_t room = minus_or_zero(limit, index_bytes());
    return room - room / 32 - std::min(growth_, room / 2);
  };
  bool moved = false;
  try {
    for (; used > target(); used = sum_over(tables, &Table::used_bytes)) {
      moved = true;
      const double excess = static_cast<double>(used - target()) / static_cast<double>(used);
      sweep(tables, std::min(0.25, 1.1 * excess / leaving_share_));
    }
    if (file_.disk_bytes() > 0) {
      // Under a snapshot, compacting would only add to the file.
      if (snapshot_.expired())
        pool_.run(groups_.size(), [&](size_t g) { groups_[g].rows.compact(); });
      file_.reclaim();
      if (snapshot_.expired()) keep_room_for_checkpoint(tables);
    }
  } catch (const CannotSpill& error) {
    problem_ = error.what();
  }
  settled_bytes_ = sum_over(tables, &Table::used_bytes);
  return shrink(tables, limit) || moved;
}

void Spill::sweep(std::span<Table> tables, double share) {
  pool_.run(groups_.size(), [&](size_t g) { sweep_group(tables, groups_[g], share); });
  choose_threshold();
}

void Spill::sweep_group(std::span<Table> tables, Group& group, double share) const {
  // Without halving, rows that were once popular would stay for ever.
  constexpr size_t kTurnoversPerHalving = 64;
  SpilledRows& rows = group.rows;
  const bool halves =
      group.moved_in_since_halving > kTurnoversPerHalving * tables[rows.table(0)].rows();
  if (halves) group.moved_in_since_halving = 0;
  group.seen = {};
  group.resident.clear();
  size_t most_rows = 0;  // Of the members so far.
  for (size_t m = 0; m < rows.members(); ++m) {
    Table& table = tables[rows.table(m)];
    for (RowUses& uses : halves ? table.all_uses() : std::span<RowUses>()) uses.halve();
    // Its rows have most likely all been passed along with those of an earlier member.
    if (table.rows() <= most_rows) continue;
    group.leaving.clear();
    table.sweep(share, [&](Id id, RowUses& uses) {
      ++group.seen[uses.is_expected() ? group.seen.size() - 1 : uses.count()];
      if (!uses.is_expected() && uses.count() <= threshold_) group.leaving.push_back(id);
      uses.stop_expecting();
    });
    rows.move_out(tables, group.leaving);
    most_rows = table.rows();
  }
}

void Spill::choose_threshold() {
  constexpr float kKept = 0.75F;
  for (size_t i = 0; i < histogram_.size(); ++i) {
    histogram_[i] *= kKept;
    for (const Group& group : groups_) histogram_[i] += group.seen[i];
    if (histogram_[i] < 0.01F) histogram_[i] = 0;
  }
  const float all = std::accumulate(histogram_.begin(), histogram_.end(), 0.0F);
  const float wanted = kLeastLeavingShare * (all - histogram_.back());
  float leaving = histogram_[0];
  for (threshold_ = 0; leaving < wanted && threshold_ < RowUses::kMostCounted;)
    leaving += histogram_[++threshold_];
  leaving_share_ = all > 0 ? std::max(leaving / all, kLeastLeavingShare / 2) : 1;
}

// A table keeps the places of rows that have left, for the next ones. That is too much only once
// the index, or another table, has grown.
bool Spill::shrink(std::span<Table> tables, size_t limit) const {
  const auto idle = [](const Table& table) { return table.bytes() - table.used_bytes(); };
  bool any = false;
  for (; sum_over(tables, &Table::bytes) + index_bytes() > limit; any = true) {
    Table& idlest = *std::ranges::max_element(tables, {}, idle);
    if (idle(idlest) == 0) break;
    idlest.shrink();
  }
  return any;
}

std::unique_ptr<SpilledSnapshot> Spill::snapshot(
    std::span<const Table> tables, std::span<const std::shared_ptr<TableImage>> in_memory) {
  if (std::ranges::all_of(groups_, [](const Group& group) { return group.rows.ids() == 0; }))
    return nullptr;
  std::vector<SpilledSnapshot::Tiers> tiers;
  for (size_t t = 0; t < tables.size(); ++t) {
    const auto& [group, member] = places_[t];
    tiers.push_back({in_memory[t], groups_[group].rows.freeze(member), tables[t].width()});
  }
  // Other servers may be about to save on the same disk, and its file goes on growing.
  const bool has_room =
      problem_.empty() && free_bytes_beside(file_.path()) / 4 >= scratch_bytes(tables);
  const SpilledSnapshot::Options options{tables[0].partitions(),
                                         std::max(options_.memory / 8, kSlackBytes),
                                         has_room ? file_.path().parent_path() : Path()};
  auto snapshot = std::make_unique<SpilledSnapshot>(file_, std::move(tiers), options);
  snapshot_ = snapshot->lifetime();
  return snapshot;
}

}  // namespace oarlock
