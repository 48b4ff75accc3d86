#include "pserver/table/table.h"

#include <algorithm>
#include <bit>
#include <mutex>

#include "common/core/error.h"
#include "common/core/limits.h"
#include "common/core/text.h"
#include "pserver/table/table_snapshot.h"

namespace oarlock {
namespace {

size_t slab_floats(size_t spill_share) {
  constexpr size_t kLargest = size_t{1} << 20;
  constexpr size_t kSmallest = size_t{1} << 12;
  return spill_share == 0 ? kLargest
                          : std::clamp(spill_share / 64 / sizeof(float), kSmallest, kLargest);
}

// Lookups miss the cache. Starting this many at once hides most of the wait.
constexpr size_t kBatch = 32;

int log2_ceiling(size_t value) { return std::countr_zero(std::bit_ceil(value)); }

}  // namespace

Table::Table(const TableSpec& spec, uint64_t seed, const RowShape& shape, const Range& partitions,
             size_t spill_share)
    : spec_(spec),
      initial_(seed, spec.name, spec.initializer),
      shape_(shape),
      width_(shape.floats(spec.dim)),
      partitions_(partitions),
      stripe_shift_(log2_ceiling(divide_up(partitions.size(), kStripes))),
      slab_shift_(log2_ceiling(divide_up(slab_floats(spill_share), width_))),
      partition_rows_(partitions.size()),
      counts_uses_(spill_share > 0) {}

bool Table::has_snapshot() const { return snapshot_ && !snapshot_->released(); }

void Table::read(std::span<const Id> ids, float* weights, uint32_t* numbers,
                 bool absent_as_zeros) const {
  const size_t dim = spec_.dim;
  // Works in passes, so that no loop branches on whether an id has a row.
  constexpr size_t kChunk = 512;
  std::array<uint32_t, kChunk> own;
  std::array<uint32_t, kChunk> present;
  std::array<uint32_t, kChunk> absent;
  for (size_t first = 0; first < ids.size(); first += kChunk) {
    const std::span<const Id> chunk = ids.subspan(first, std::min(kChunk, ids.size() - first));
    uint32_t* const found = numbers != nullptr ? numbers + first : own.data();
    float* const out = weights + first * dim;
    find(chunk, found);
    size_t count = 0;
    for (uint32_t i = 0; i < chunk.size(); ++i) {
      present[count] = absent[i - count] = i;
      count += found[i] != RowIndex::kAbsent ? 1 : 0;
    }
    for (size_t k = 0; k < std::min(count, kBatch); ++k) __builtin_prefetch(row(found[present[k]]));
    for (const uint32_t i : std::span(absent).first(chunk.size() - count)) {
      if (absent_as_zeros) {
        std::fill_n(out + i * dim, dim, 0.0F);
      } else {
        initial_.row(chunk[i], {out + i * dim, dim});
      }
    }
    for (size_t k = 0; k < count; ++k) {
      if (k + kBatch < count) __builtin_prefetch(row(found[present[k + kBatch]]));
      copy_row(row(found[present[k]]), dim, out + present[k] * dim);
    }
  }
}

// Calls initialize(i, row) for each id that gets a new row.
void Table::place_rows(std::span<const Id> ids, Buffer<float*>& rows, const uint32_t* known,
                       const auto& initialize) {
  drop_released_snapshot();
  if (places_ + ids.size() > limits::kRowsPerShard) {
    throw Error("table {} would pass the limit of {} rows on one server; use more servers",
                quote(spec_.name), limits::kRowsPerShard);
  }
  numbers_.resize(ids.size());
  unknown_.resize(ids.size());
  size_t count = 0;
  for (uint32_t i = 0; i < ids.size(); ++i) {
    numbers_[i] = known != nullptr ? known[i] : RowIndex::kAbsent;
    unknown_[count] = i;
    count += numbers_[i] == RowIndex::kAbsent ? 1 : 0;
  }
  std::unique_lock<PriorityMutex> lock;
  if (snapshot_) lock = std::unique_lock(snapshot_->mutex());
  for (size_t k = 0; k < count + kBatch; ++k) {
    if (k < count) prefetch(ids[unknown_[k]]);
    if (k < kBatch) continue;
    const uint32_t i = unknown_[k - kBatch];
    const uint64_t key = key_of(ids[i]);
    const uint32_t place = next_place();
    numbers_[i] = stripes_[stripe_of_key(key)].insert(ids[i], key, place);
    if (numbers_[i] == place) {
      take_place();
    } else if (is_dead(numbers_[i])) {
      --dead_;  // The snapshot has what it needs of the row from when it was removed.
    } else {
      continue;
    }
    initialize(i, own_row(numbers_[i]));
    if (counts_uses_) uses_[numbers_[i]] = {};
    if (!shape_.dated) continue;
    set_date(own_row(numbers_[i]), today_);
    ++partition_rows_[partition_of_key(key) - partitions_.first];
  }
  if (snapshot_) {
    snapshot_->keep(ids, numbers_, lock);
    lock.unlock();
  }
  // The pointers are taken last, because the first slab moves as it grows.
  rows.resize(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) rows[i] = own_row(numbers_[i]);
}

void Table::find_or_create(std::span<const Id> ids, Buffer<float*>& rows, const uint32_t* known,
                           const float* weights) {
  place_rows(ids, rows, known, [&](size_t i, float* values) {
    if (known != nullptr && weights != nullptr) {
      copy_row(weights + i * spec_.dim, spec_.dim, values);
    } else {
      initial_.row(ids[i], {values, spec_.dim});
    }
    std::fill(values + spec_.dim, values + width_, 0.0F);
  });
  for (size_t i = 0; counts_uses_ && i < ids.size(); ++i) uses_[numbers_[i]].note_use();
}

std::span<const uint32_t> Table::adopt(std::span<const Id> ids, Buffer<float*>& rows) {
  place_rows(ids, rows, nullptr, [](size_t /*i*/, float* /*values*/) {});
  return numbers_;
}

void Table::take_place() {
  if (!free_.empty()) return free_.resize(free_.size() - 1);
  const size_t slab_rows = size_t{1} << slab_shift_;
  // The first slab starts small, so that a model can have many little tables.
  if ((places_ & (slab_rows - 1)) == 0) slabs_.emplace_back(places_ == 0 ? 0 : slab_rows * width_);
  if (places_ < slab_rows) {
    slabs_[0].resize((places_ < slab_rows / 32 ? std::bit_ceil(places_ + 1) : slab_rows) * width_);
  }
  ++places_;
  if (counts_uses_) uses_.resize(places_);
}

const float* Table::find(Id id) const {
  const uint32_t number = number_of(id);
  return number == RowIndex::kAbsent ? nullptr : row(number);
}

void Table::find(std::span<const Id> ids, uint32_t* numbers) const {
  std::array<uint64_t, kBatch> keys;
  for (size_t i = 0; i < ids.size() + kBatch; ++i) {
    uint64_t& key = keys[i % kBatch];
    if (i >= kBatch) numbers[i - kBatch] = stripes_[stripe_of_key(key)].find(ids[i - kBatch], key);
    if (i >= ids.size()) continue;
    key = key_of(ids[i]);
    stripes_[stripe_of_key(key)].prefetch(key);
  }
  for (size_t i = 0; dead_ > 0 && i < ids.size(); ++i) numbers[i] = unless_dead(numbers[i]);
}

void Table::erase(Id id) {
  const uint64_t key = key_of(id);
  RowIndex& index = stripes_[stripe_of_key(key)];
  free_.push_back(index.find(id, key));
  index.erase(id, key);
}

void Table::remove(std::span<const Id> ids) {
  drop_released_snapshot();
  for (size_t i = 0; shape_.dated && i < ids.size(); ++i)
    --partition_rows_[partition_of(ids[i]) - partitions_.first];
  if (!snapshot_) {
    for (const Id id : ids) erase(id);
    return;
  }
  numbers_.resize(ids.size());
  find(ids, numbers_.data());
  std::unique_lock lock(snapshot_->mutex());
  snapshot_->keep(ids, numbers_, lock);
  lock.unlock();
  for (const uint32_t number : numbers_) mark_dead(number);
  marked_.append(ids);
  dead_ += ids.size();
}

void Table::drop_released_snapshot() {
  if (!snapshot_ || !snapshot_->released()) return;
  snapshot_.reset();
  for (const Id id : marked_) {
    const uint64_t key = key_of(id);
    const uint32_t number = stripes_[stripe_of_key(key)].find(id, key);
    if (number == RowIndex::kAbsent || !is_dead(number)) continue;
    erase(id);
    --dead_;
  }
  marked_ = {};
}

Range Table::neighbours(size_t partition) const {
  const size_t first = partitions_.first + (stripe_of(partition) << stripe_shift_);
  return {first, std::min(partitions_.end, first + (size_t{1} << stripe_shift_))};
}

void Table::for_each_row(const Range& neighbours, const std::function<void(Entry)>& visit) const {
  const RowIndex& stripe = stripes_[stripe_of(neighbours.first)];
  for (size_t first = 0; first < stripe.slots(); first += kBatch) {
    const size_t end = std::min(stripe.slots(), first + kBatch);
    stripe.for_each(end, std::min(stripe.slots(), end + kBatch),
                    [&](Id, uint32_t number) { __builtin_prefetch(row(number) + width_ - 1); });
    stripe.for_each(first, end, [&](Id id, uint32_t number) {
      if (!is_dead(number)) visit({id, row(number)});
    });
  }
}

void Table::sweep(double share, const std::function<void(Id, RowUses&)>& visit) {
  constexpr size_t kFewestSlots = 16;
  size_t slots = 0;
  for (const RowIndex& stripe : stripes_) slots += stripe.slots();
  size_t left =
      std::min(slots, kFewestSlots + static_cast<size_t>(share * static_cast<double>(slots)));
  while (left > 0) {
    const RowIndex& stripe = stripes_[sweep_stripe_];
    const size_t first = std::min(sweep_slot_, stripe.slots());
    sweep_slot_ = std::min(stripe.slots(), first + left);
    stripe.for_each(first, sweep_slot_, [&](Id id, uint32_t number) { visit(id, uses_[number]); });
    left -= sweep_slot_ - first;
    if (sweep_slot_ < stripe.slots()) continue;
    sweep_stripe_ = (sweep_stripe_ + 1) % kStripes;
    sweep_slot_ = 0;
  }
}

void Table::shrink() {
  places_ = rows();
  const uint32_t* free = free_.begin();
  for (RowIndex& stripe : stripes_) {
    stripe.shrink([&](uint32_t number) {
      if (number < places_) return number;
      while (*free >= places_) ++free;
      copy_row(row(number), width_, own_row(*free));
      uses_[*free] = uses_[number];
      return *free++;
    });
  }
  free_ = {};
  uses_.resize(places_);
  slabs_.resize(divide_up(places_, size_t{1} << slab_shift_));
}

}  // namespace oarlock
