#include "pserver/table/table_snapshot.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <utility>

#include "common/core/limits.h"

namespace oarlock {
namespace {

constexpr size_t kChunkBytes = size_t{1} << 20;
constexpr size_t kChunkFloats = size_t{1} << 12;

// What the reader does in one hold of the lock: a few microseconds' worth.
constexpr size_t kSlotsPerHold = 512;
constexpr size_t kCopiesPerHold = 32;
constexpr size_t kRowsPerHold = 128;
constexpr size_t kFloatsPerHold = size_t{1} << 12;

// Every stripe has a part-filled chunk. Together they stay under a 64th of the rows.
int chunk_shift_for(size_t stripe_rows, size_t width) {
  const size_t rows = std::min(stripe_rows / 64, kChunkFloats / width);
  return std::countr_zero(std::bit_floor(std::max<size_t>(rows, 1)));
}

}  // namespace

// Goes through the table a stripe at a time: lists its ids, sorts them, and gathers their rows.
class TableSnapshot::Reader {
 public:
  Reader(TableSnapshot& snapshot, const Emit& emit, const std::function<void()>& poll)
      : snapshot_(snapshot), table_(snapshot.table_), emit_(emit), poll_(poll) {}

  std::vector<uint64_t> run() {
    const Range& all = table_.partitions_;
    std::vector<uint64_t> starts = {0};
    for (size_t first = all.first; first < all.end; first = partitions_.end) {
      partitions_ = table_.neighbours(first);
      stripe_ = table_.stripe_of(first);
      list();
      for (size_t i = 0; i < partitions_.size(); ++i) {
        gather(i);
        starts.push_back(starts.back() + partition(i).size());
      }
      snapshot_.pass(stripe_, partitions_.end);
    }
    flush();
    return starts;
  }

 private:
  // `place` is a row's number, or kCopied plus the number of its copy.
  struct [[gnu::packed]] Entry {
    Id id;
    uint32_t place;
  };
  static constexpr uint32_t kCopied = 1U << 31;
  static_assert(limits::kRowsPerShard <= kCopied);

  std::span<Entry> partition(size_t i) {
    return {entries_.data() + bounds_[i], entries_.data() + bounds_[i + 1]};
  }
  size_t partition_in_stripe(Id id) const { return partition_of(id) - partitions_.first; }

  void worked(size_t bytes) {
    unpolled_ += bytes;
    if (unpolled_ < kChunkBytes) return;
    unpolled_ = 0;
    poll_();
  }

  // Calls `start`, then visit(id, number) for each of the snapshot's rows in the stripe. Only
  // growth moves an id to another slot, and then all begins again. Each growth is by half, so the
  // repeats cost less than the growth did.
  void scan(const auto& start, const auto& visit) {
    const RowIndex& index = table_.stripes_[stripe_];
    size_t slots = 0;
    size_t next = 0;
    start();
    do {
      auto lock = snapshot_.mutex_.lock_in_background();
      if (index.slots() != slots) {
        slots = index.slots();
        next = 0;
        start();
      }
      const size_t end = std::min(slots, next + kSlotsPerHold);
      index.for_each(next, end, [&](Id id, uint32_t number) {
        if (snapshot_.holds(number)) visit(id, number);
      });
      lock.unlock();
      worked((end - next) * sizeof(Entry));
      next = end;
    } while (next < slots);
  }

  // Sorts by counting into partitions, then each partition by id.
  void list() {
    scan([&] { bounds_.assign(partitions_.size() + 1, 0); },
         [&](Id id, uint32_t) { ++bounds_[partition_in_stripe(id) + 1]; });
    std::partial_sum(bounds_.begin(), bounds_.end(), bounds_.begin());
    // A buffer that grew would take half as much again. Filling keeps page faults out of the lock.
    if (bounds_.back() > entries_.size()) {
      entries_ = {};
      entries_.assign(bounds_.back(), {});
    }
    std::vector<size_t> next;
    scan([&] { next = bounds_; },
         [&](Id id, uint32_t number) {
           entries_[next[partition_in_stripe(id)]++] = {id, number};
         });
    for (size_t i = 0; i < partitions_.size(); ++i) {
      const std::span<Entry> entries = partition(i);
      std::sort(entries.begin(), entries.end(), [](Entry a, Entry b) { return a.id < b.id; });
      worked(entries.size_bytes());
    }
    noted_ = 0;
  }

  // Points entries at their copies, and gives the lock at a moment when none is left out. Until it
  // is let go, every other entry's row is as it was.
  std::unique_lock<std::mutex> lock_with_copies_noted() {
    Copies& copies = snapshot_.copies_[stripe_];
    while (true) {
      auto lock = snapshot_.mutex_.lock_in_background();
      const size_t end = std::min(copies.count, noted_ + kCopiesPerHold);
      for (; noted_ < end; ++noted_) {
        Id id = 0;
        std::memcpy(&id, snapshot_.copy_at(copies, noted_), sizeof(id));
        const std::span<Entry> entries = partition(partition_in_stripe(id));
        std::partition_point(entries.begin(), entries.end(), [&](Entry entry) {
          return entry.id < id;
        })->place = kCopied + noted_;
      }
      if (noted_ == copies.count) return lock;
      lock.unlock();
      worked(kCopiesPerHold * kAlignment);
    }
  }

  // The caller must hold the snapshot's lock.
  const float* values_of(Entry entry) const {
    if (entry.place < kCopied) return table_.row(entry.place);
    return snapshot_.copy_at(snapshot_.copies_[stripe_], entry.place - kCopied) + kIdFloats;
  }

  void gather(size_t index) {
    constexpr size_t kAhead = 16;
    const size_t width = snapshot_.width_;
    const size_t per_hold = std::clamp<size_t>(kFloatsPerHold / width, 1, kRowsPerHold);
    const std::span<const Entry> entries = partition(index);
    for (size_t first = 0; first < entries.size(); first += per_hold) {
      const size_t end = std::min(entries.size(), first + per_hold);
      for (size_t i = first; i < end; ++i) ids_.push_back(entries[i].id);
      rows_.resize(ids_.size() * width);
      float* to = rows_.end() - (end - first) * width;

      auto lock = lock_with_copies_noted();
      for (size_t i = first; i < end; ++i, to += width) {
        if (i + kAhead < entries.size()) {
          const float* ahead = values_of(entries[i + kAhead]);
          __builtin_prefetch(ahead);
          __builtin_prefetch(ahead + width - 1);
        }
        copy_row(values_of(entries[i]), width, to);
      }
      if (end == entries.size()) snapshot_.passed_ = partitions_.first + index + 1;
      lock.unlock();
      if (ids_.size() * sizeof(Id) + rows_.size() * sizeof(float) >= kChunkBytes) flush();
    }
  }

  void flush() {
    emit_(ids_, rows_);
    ids_.clear();
    rows_.clear();
  }

  TableSnapshot& snapshot_;
  const Table& table_;
  const Emit& emit_;
  const std::function<void()>& poll_;
  size_t unpolled_ = 0;

  // The stripe that is being read.
  size_t stripe_ = 0;
  Range partitions_;
  Buffer<Entry> entries_;
  std::vector<size_t> bounds_;  // Where each of the stripe's partitions starts in `entries_`.
  size_t noted_ = 0;            // How many of the stripe's copied rows `entries_` points at.

  // The chunk that is being filled for `emit_`.
  Buffer<Id> ids_;
  Buffer<float> rows_;
};

TableSnapshot::TableSnapshot(const Table& table, std::shared_ptr<CopyBudget> budget)
    : table_(table),
      budget_(std::move(budget)),
      rows_(table.rows()),
      places_(table.places_),
      width_(table.width_),
      chunk_shift_(chunk_shift_for(rows_ / Table::kStripes, width_)) {
  if (rows_ == places_) return;
  vacant_.assign(divide_up(places_, 64), 0);
  for (const uint32_t number : table.free_) vacant_[number / 64] |= bit_of(number);
  for (const Id id : table.marked_) {
    const uint32_t number = table.stripes_[table.stripe_of_key(key_of(id))].find(id, key_of(id));
    if (table.is_dead(number)) vacant_[number / 64] |= bit_of(number);
  }
}

std::vector<uint64_t> TableSnapshot::read(const Emit& emit, const std::function<void()>& poll) {
  std::vector<uint64_t> starts = Reader(*this, emit, poll).run();
  release();
  return starts;
}

void TableSnapshot::pass(size_t stripe, size_t end) {
  auto lock = mutex_.lock_in_background();
  passed_ = end;
  Copies copies = std::exchange(copies_[stripe], {});
  lock.unlock();
  const size_t bytes = copies.chunks.size() * chunk_bytes();
  copies = {};
  budget_->give_back(bytes);
}

void TableSnapshot::release() noexcept {
  if (released_) return;
  for (size_t stripe = 0; stripe < copies_.size(); ++stripe) pass(stripe, kPartitions);
  const auto lock = mutex_.lock_in_background();
  settled_ = {};
  vacant_ = {};
  released_ = true;
}

void TableSnapshot::keep(std::span<const Id> ids, std::span<const uint32_t> numbers,
                         std::unique_lock<PriorityMutex>& lock) {
  constexpr size_t kBatch = 256;
  if (passed_ == kPartitions || rows_ == 0) return;
  if (settled_.empty()) {
    settled_.assign(divide_up(places_, 64), 0);
    std::copy(vacant_.begin(), vacant_.end(), settled_.begin());
  }

  // Most rows are already copied or passed. Picking out the others first takes no branches, so its
  // misses overlap.
  std::array<size_t, kBatch> picked;
  for (size_t first = 0; first < ids.size(); first += kBatch) {
    size_t count = 0;
    for (size_t i = first; i < std::min(ids.size(), first + kBatch); ++i) {
      const bool old = numbers[i] < places_;
      const uint32_t number = old ? numbers[i] : 0;
      picked[count] = i;
      count += static_cast<size_t>(old & ((settled_[number / 64] & bit_of(number)) == 0));
    }
    for (size_t k = 0; k < count; ++k) {
      const float* row = table_.row(numbers[picked[k]]);
      __builtin_prefetch(row);
      __builtin_prefetch(row + width_ - 1);
    }
    for (size_t k = 0; k < count; ++k) {
      const Id id = ids[picked[k]];
      const uint32_t number = numbers[picked[k]];
      const size_t partition = partition_of(id);
      Copies& copies = copies_[table_.stripe_of(partition)];
      while (partition >= passed_ && copies.count == copies.chunks.size() << chunk_shift_) {
        copies.chunks.emplace_back(chunk_floats());
        if (budget_->try_take(chunk_bytes())) break;
        copies.chunks.pop_back();
        lock.unlock();
        budget_->wait_to_take();
        lock.lock();
        if (passed_ == kPartitions) return;
      }
      // An id may come twice.
      if (partition >= passed_ && (settled_[number / 64] & bit_of(number)) == 0) {
        float* copy = copy_at(copies, copies.count++);
        std::memcpy(copy, &id, sizeof(id));
        copy_row(table_.row(number), width_, copy + kIdFloats);
      }
      settled_[number / 64] |= bit_of(number);
    }
  }
}

}  // namespace oarlock
