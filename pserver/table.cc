#include "pserver/table.h"

#include <algorithm>
#include <bit>
#include <mutex>

#include "common/core/error.h"
#include "common/core/limits.h"
#include "common/core/text.h"
#include "pserver/table_snapshot.h"

namespace oarlock {
namespace {

constexpr size_t kSlabFloats = size_t{1} << 20;

// Lookups miss the cache. Starting this many at once hides most of the wait.
constexpr size_t kBatch = 32;

int log2_ceiling(size_t value) { return std::countr_zero(std::bit_ceil(value)); }

}  // namespace

Table::Table(const TableSpec& spec, uint64_t seed, size_t planes, const Range& partitions)
    : spec_(spec),
      initial_(seed, spec.name, spec.initializer),
      planes_(planes),
      width_(planes * spec.dim),
      partitions_(partitions),
      stripe_shift_(log2_ceiling(divide_up(partitions.size(), kStripes))),
      slab_shift_(log2_ceiling(divide_up(kSlabFloats, width_))) {}

size_t Table::bytes() const {
  size_t bytes = rows_ * width_ * sizeof(float);
  for (const RowIndex& stripe : stripes_) bytes += stripe.bytes();
  return bytes;
}

bool Table::has_snapshot() const { return snapshot_ && !snapshot_->released(); }

void Table::read(std::span<const Id> ids, float* weights, uint32_t* numbers,
                 bool absent_as_zeros) const {
  const size_t dim = spec_.dim;
  // Three stages, a batch apart: fetch the index slot, find and fetch the row, copy it.
  std::array<const float*, kBatch> found;
  for (size_t i = 0; i < ids.size() + 2 * kBatch; ++i) {
    if (i >= 2 * kBatch) {
      const size_t j = i - 2 * kBatch;
      if (const float* source = found[j % kBatch]) {
        copy_row(source, dim, weights + j * dim);
      } else if (absent_as_zeros) {
        std::fill_n(weights + j * dim, dim, 0.0F);
      } else {
        initial_.row(ids[j], {weights + j * dim, dim});
      }
    }
    if (i >= kBatch && i - kBatch < ids.size()) {
      const Id id = ids[i - kBatch];
      const uint64_t key = key_of(id);
      const uint32_t number = stripes_[stripe_of_key(key)].find(id, key);
      if (numbers != nullptr) numbers[i - kBatch] = number;
      found[i % kBatch] = number == RowIndex::kAbsent ? nullptr : row(number);
      // Never a null address: looking that up takes as long as a miss.
      __builtin_prefetch(number == RowIndex::kAbsent ? weights : found[i % kBatch]);
    }
    if (i < ids.size()) prefetch(ids[i]);
  }
}

void Table::find_or_create(std::span<const Id> ids, Buffer<float*>& rows, const uint32_t* known,
                           const float* weights) {
  if (rows_ + ids.size() > limits::kRowsPerShard) {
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
  if (snapshot_ && snapshot_->released()) snapshot_.reset();
  std::unique_lock<PriorityMutex> lock;
  if (snapshot_) lock = std::unique_lock(snapshot_->mutex());
  for (size_t k = 0; k < count + kBatch; ++k) {
    if (k < count) prefetch(ids[unknown_[k]]);
    if (k < kBatch) continue;
    const uint32_t i = unknown_[k - kBatch];
    const uint64_t key = key_of(ids[i]);
    numbers_[i] = stripes_[stripe_of_key(key)].insert(ids[i], key, static_cast<uint32_t>(rows_));
    if (numbers_[i] == rows_) add_row(ids[i], known != nullptr ? weights + i * spec_.dim : nullptr);
  }
  if (snapshot_) {
    snapshot_->keep(ids, numbers_, lock);
    lock.unlock();
  }
  // Only now, because the first slab moves as it grows.
  rows.resize(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) rows[i] = const_cast<float*>(row(numbers_[i]));
}

void Table::add_row(Id id, const float* initial) {
  const size_t slab_rows = size_t{1} << slab_shift_;
  // The first slab starts small, so that a model can have many little tables.
  if (rows_ % slab_rows == 0) slabs_.emplace_back(rows_ == 0 ? 0 : slab_rows * width_);
  if (rows_ < slab_rows) {
    slabs_[0].resize((rows_ < slab_rows / 32 ? std::bit_ceil(rows_ + 1) : slab_rows) * width_);
  }
  auto* values = const_cast<float*>(row(rows_++));
  if (initial != nullptr) {
    copy_row(initial, spec_.dim, values);
  } else {
    initial_.row(id, {values, spec_.dim});
  }
  std::fill(values + spec_.dim, values + width_, 0.0F);
}

void Table::for_each_partition(const std::function<void(std::span<const Entry>)>& visit) const {
  std::vector<std::vector<Entry>> partitions(partitions_.size());
  for (const RowIndex& stripe : stripes_) {
    stripe.for_each(0, stripe.slots(), [&](Id id, uint32_t number) {
      partitions[partition_of(id) - partitions_.first].push_back({id, row(number)});
    });
  }
  for (std::vector<Entry>& entries : partitions) {
    std::sort(entries.begin(), entries.end(), [](Entry a, Entry b) { return a.id < b.id; });
    visit(entries);
  }
}

}  // namespace oarlock
