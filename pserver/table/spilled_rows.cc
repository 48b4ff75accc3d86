#include "pserver/table/spilled_rows.h"

#include <algorithm>
#include <utility>

#include "common/core/text.h"
#include "pserver/table/spill_record.h"

namespace oarlock {
namespace {

constexpr size_t kLookupsAhead = 16;

}  // namespace

size_t SpilledRows::record_bytes(std::span<const Table> tables,
                                 std::span<const MemberSpec> members) {
  size_t bytes = spill_record::kHeaderBytes;
  for (const MemberSpec& member : members) bytes += tables[member.table].width() * sizeof(float);
  return bytes;
}

SpilledRows::SpilledRows(SpillFile& file, std::span<const Table> tables,
                         std::span<const MemberSpec> members)
    : file_(file),
      partitions_(tables[0].partitions()),
      stripe_partitions_(tables[0].neighbours(partitions_.first).size()),
      record_bytes_(record_bytes(tables, members)),
      per_extent_(SpillFile::kExtentBytes / record_bytes_) {
  size_t offset = spill_record::kHeaderBytes;
  size_t dates = 0;
  for (const auto& [table, evicts] : members) {
    Member& member =
        members_.emplace_back(Member{table, offset, tables[table].width() * sizeof(float)});
    offset += member.bytes;
    if (!evicts) continue;
    member.date = dates++;
    member.partition_rows.resize(partitions_.size());
  }
  while (stripes_.size() * stripe_partitions_ < partitions_.size()) stripes_.emplace_back(dates);
}

size_t SpilledRows::memory_bytes() const {
  size_t bytes = extents_.size() * (sizeof(Extent) + divide_up(members_.size() * per_extent_, 8));
  for (const SpillIndex& stripe : stripes_) bytes += stripe.bytes();
  return bytes;
}

void SpilledRows::open_extent() {
  if (unused_.empty()) {
    if ((extents_.size() + 1) * per_extent_ >= UINT32_MAX)
      throw CannotSpill("{} cannot hold more rows of one table", file_.path().string());
    unused_.push_back(extents_.size());
    extents_.emplace_back();
    for (Member& member : members_) member.live.resize(extents_.size() * per_extent_);
  }
  const std::optional<size_t> full = std::exchange(open_, unused_.back());
  unused_.pop_back();
  extents_[*open_].offset = file_.take_extent();
  appended_ = 0;
  if (full) free_if_dead(*full);
}

// The number of records that the next append may have, which is at least one.
size_t SpilledRows::room() {
  if (!open_ || appended_ == per_extent_) open_extent();
  return per_extent_ - appended_;
}

// Returns the first record's slot. The records count as live in their extent.
uint32_t SpilledRows::append(const char* records, size_t count) {
  constexpr size_t kPage = SpillFile::kPageBytes;
  const size_t start = appended_ * record_bytes_;
  const size_t kept = start % kPage;
  const size_t end = kept + count * record_bytes_;
  Buffer<char> pages(round_up(end, kPage));
  std::copy_n(pages_.data(), kept, pages.data());
  std::fill(std::copy_n(records, end - kept, pages.data() + kept), pages.end(), 0);
  file_.write(extents_[*open_].offset + start - kept, pages.data(), pages.size());
  pages_.clear();
  pages_.append({pages.end() - kPage, kPage});
  extents_[*open_].live += count;
  return *open_ * per_extent_ + std::exchange(appended_, appended_ + count);
}

void SpilledRows::set_live(Member& member, Id id, uint32_t slot, bool live) {
  const int change = live ? 1 : -1;
  member.live[slot] = live;
  member.rows += change;
  if (member.date) member.partition_rows[partition_of(id) - partitions_.first] += change;
}

void SpilledRows::release(uint32_t slot) {
  --extents_[slot / per_extent_].live;
  free_if_dead(slot / per_extent_);
}

void SpilledRows::free_if_dead(size_t extent) {
  if (extents_[extent].live > 0 || extent == open_) return;
  file_.free_extent(std::exchange(extents_[extent].offset, kNoExtent));
  unused_.push_back(extent);
}

void SpilledRows::move_out(std::span<Table> tables, std::span<const Id> ids) {
  while (!ids.empty()) {
    const size_t count = std::min(room(), ids.size());
    move_out_some(tables, ids.first(count));
    ids = ids.subspan(count);
  }
}

void SpilledRows::move_out_some(std::span<Table> tables, std::span<const Id> ids) {
  records_.assign(ids.size() * record_bytes_, 0);
  for (Member& member : members_) {
    member.numbers.resize(ids.size());
    tables[member.table].find(ids, member.numbers.data());
    for (const uint32_t number : member.numbers) {
      if (number != RowIndex::kAbsent) tables[member.table].prefetch_row(number);
    }
  }
  for (size_t i = 0; i < ids.size(); ++i) {
    char* const record = &records_[i * record_bytes_];
    uint8_t uses = 0;
    for (const Member& member : members_) {
      const Table& table = tables[member.table];
      const uint32_t number = member.numbers[i];
      if (number == RowIndex::kAbsent) continue;
      std::memcpy(record + member.offset, table.row(number), member.bytes);
      uses = std::max(uses, table.uses(number).count());
      if (member.date && table.date(table.row(number)) > SpillIndex::kLatestDate)
        throw CannotSpill("table {} is too many steps old to be spilled", quote(table.spec().name));
    }
    spill_record::seal(record, record_bytes_, ids[i], uses);
  }
  const uint32_t first_slot = append(records_.data(), ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    if (i + kLookupsAhead < ids.size())
      index_of(ids[i + kLookupsAhead]).prefetch(ids[i + kLookupsAhead]);
    SpillIndex& index = index_of(ids[i]);
    const size_t place = index.insert(ids[i], first_slot + i);
    for (Member& member : members_) {
      const Table& table = tables[member.table];
      if (member.numbers[i] == RowIndex::kAbsent) continue;
      set_live(member, ids[i], first_slot + i, true);
      if (member.date)
        index.set_date(place, *member.date, table.date(table.row(member.numbers[i])));
    }
  }
  ids_ += ids.size();
  for (const Member& member : members_) {
    moving_.clear();
    for (size_t i = 0; i < ids.size(); ++i) {
      if (member.numbers[i] != RowIndex::kAbsent) moving_.push_back(ids[i]);
    }
    tables[member.table].remove(moving_);
  }
}

void SpilledRows::locate(std::span<const Id> ids, Fetch& fetch) const {
  for (size_t i = 0; ids_ > 0 && i < ids.size() + kLookupsAhead; ++i) {
    if (i < ids.size()) index_of(ids[i]).prefetch(ids[i]);
    if (i < kLookupsAhead) continue;
    const Id id = ids[i - kLookupsAhead];
    const SpillIndex& index = index_of(id);
    if (const std::optional<size_t> place = index.find(id))
      fetch.entries.push_back({id, offset_of(index.slot(*place))});
  }
}

void SpilledRows::add_reads(Fetch& fetch, std::vector<ScatterReader::Read>& reads) const {
  fetch.records.resize(fetch.entries.size() * record_bytes_);
  for (size_t i = 0; i < fetch.entries.size(); ++i)
    reads.push_back({fetch.entries[i].offset, record_bytes_, &fetch.records[i * record_bytes_]});
}

size_t SpilledRows::move_in(std::span<Table> tables, const Fetch& fetch) {
  struct Taken {
    Id id;
    uint32_t slot;
    const char* record;
  };
  const std::span entries(fetch.entries);
  std::vector<Taken> taken;
  for (size_t i = 0; i < entries.size(); ++i) {
    if (i + kLookupsAhead < entries.size())
      index_of(entries[i + kLookupsAhead].id).prefetch(entries[i + kLookupsAhead].id);
    const auto [id, offset] = entries[i];
    SpillIndex& index = index_of(id);
    const std::optional<size_t> place = index.find(id);
    // The extents were held, so no later record can have got the same offset.
    if (!place || offset_of(index.slot(*place)) != offset) continue;
    const char* record = &fetch.records[i * record_bytes_];
    if (spill_record::verify(record, record_bytes_, file_) != id) spill_record::refuse(file_);
    taken.push_back({id, index.slot(*place), record});
    index.erase(*place);
  }
  for (Member& member : members_) {
    Table& table = tables[member.table];
    moving_.clear();
    for (const Taken& each : taken) {
      if (member.live[each.slot]) moving_.push_back(each.id);
    }
    const std::span<const uint32_t> numbers = table.adopt(moving_, rows_);
    for (size_t next = 0; const auto& [id, slot, record] : taken) {
      if (!member.live[slot]) continue;
      std::memcpy(rows_[next], record + member.offset, member.bytes);
      table.uses(numbers[next++]) = RowUses::expected(record[spill_record::kUsesOffset]);
      set_live(member, id, slot, false);
    }
  }
  for (const Taken& each : taken) release(each.slot);
  ids_ -= taken.size();
  return taken.size();
}

bool SpilledRows::remove(size_t member, Id id) {
  SpillIndex& index = index_of(id);
  const std::optional<size_t> place = index.find(id);
  if (!place || !members_[member].live[index.slot(*place)]) return false;
  const uint32_t slot = index.slot(*place);
  set_live(members_[member], id, slot, false);
  if (std::ranges::any_of(members_, [&](const Member& each) { return each.live[slot]; }))
    return true;
  index.erase(*place);
  release(slot);
  --ids_;
  return true;
}

void SpilledRows::clear(size_t member) {
  for (const SpillIndex& stripe : stripes_) {
    moving_.clear();
    stripe.for_each([&](Id id, size_t /*place*/) { moving_.push_back(id); });
    for (const Id id : moving_) remove(member, id);
  }
}

std::optional<uint64_t> SpilledRows::date_of(size_t member, Id id) const {
  const SpillIndex& index = index_of(id);
  const std::optional<size_t> place = index.find(id);
  if (!place || !members_[member].live[index.slot(*place)]) return std::nullopt;
  return index.date(*place, members_[member].date.value());
}

void SpilledRows::for_each_date(size_t member, const Range& neighbours,
                                const std::function<void(const RowAge&)>& visit) const {
  const Member& own = members_[member];
  const SpillIndex& index = stripes_[(neighbours.first - partitions_.first) / stripe_partitions_];
  index.for_each([&](Id id, size_t place) {
    if (own.live[index.slot(place)]) visit({index.date(place, own.date.value()), id});
  });
}

// The open extent does not count, and neither does one other, since cleaning fills one anew.
bool SpilledRows::is_wasteful() const {
  const size_t used = extents_.size() - unused_.size();
  return used > 2 && 2 * (used - 2) * per_extent_ > 3 * ids_;
}

// While `is_wasteful`, there is one.
void SpilledRows::find_emptier_extent() {
  for (size_t tried = 0; tried < extents_.size(); ++tried) {
    const Extent& extent = extents_[next_to_clean_];
    if (extent.offset != kNoExtent && next_to_clean_ != open_ &&
        3 * size_t{extent.live} < 2 * per_extent_)
      return;
    next_to_clean_ = (next_to_clean_ + 1) % extents_.size();
  }
}

void SpilledRows::compact() {
  if (!is_wasteful()) return;
  do {
    find_emptier_extent();
    clean(next_to_clean_);
  } while (is_wasteful());
  find_emptier_extent();
  if (const uint64_t next = extents_[next_to_clean_].offset; next != kNoExtent)
    file_.expect_read(next);
}

void SpilledRows::clean(size_t extent) {
  records_.resize(per_extent_ * record_bytes_);
  file_.read(extents_[extent].offset, records_.data(), records_.size());
  std::vector<std::pair<Id, uint32_t>> kept;  // Each id, and its slot so far.
  for (size_t i = 0; i < per_extent_; ++i) {
    const size_t slot = extent * per_extent_ + i;
    if (std::ranges::none_of(members_, [&](const Member& each) { return each.live[slot]; }))
      continue;
    const char* record = &records_[i * record_bytes_];
    const Id id = spill_record::verify(record, record_bytes_, file_);
    if (!partitions_.contains(partition_of(id))) spill_record::refuse(file_);
    index_of(id).prefetch(id);
    std::memmove(&records_[kept.size() * record_bytes_], record, record_bytes_);
    kept.emplace_back(id, slot);
  }
  for (size_t done = 0; done < kept.size();) {
    const size_t count = std::min(room(), kept.size() - done);
    uint32_t slot = append(&records_[done * record_bytes_], count);
    for (const auto& [id, before] : std::span(kept).subspan(done, count)) {
      SpillIndex& index = index_of(id);
      const std::optional<size_t> place = index.find(id);
      if (!place || index.slot(*place) != before) spill_record::refuse(file_);
      index.set_slot(*place, slot);
      for (Member& member : members_)
        std::vector<bool>::swap(member.live[slot], member.live[before]);
      release(before);
      ++slot;
    }
    done += count;
  }
}

SpilledRows::Frozen SpilledRows::freeze(size_t member) const {
  const Member& own = members_[member];
  Frozen frozen{own.rows, record_bytes_, own.offset, {}, own.live};
  for (const Extent& extent : extents_) frozen.extents.push_back(extent.offset);
  return frozen;
}

void SpilledRows::Frozen::read(const SpillFile& file,
                               const std::function<void(Id, const char*)>& visit,
                               const Poll& poll) const {
  constexpr size_t kExtentsAhead = 16;
  const size_t per_extent = SpillFile::kExtentBytes / record_bytes;
  Buffer<char> records;
  for (size_t e = 0; rows > 0 && e < extents.size(); ++e) {
    if (e + kExtentsAhead < extents.size() && extents[e + kExtentsAhead] != kNoExtent)
      file.expect_read(extents[e + kExtentsAhead]);
    size_t count = per_extent;  // The open extent has not been written to its end.
    while (count > 0 && !live[e * per_extent + count - 1]) --count;
    records.resize(count * record_bytes);
    file.read(extents[e], records.data(), records.size());
    for (size_t i = 0; i < count; ++i) {
      const char* record = &records[i * record_bytes];
      if (live[e * per_extent + i])
        visit(spill_record::verify(record, record_bytes, file), record + row_offset);
    }
    if (e % kExtentsAhead == 0) poll();
  }
}

}  // namespace oarlock
