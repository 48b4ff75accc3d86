#include "worker/data/dataset.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>

#include "common/core/error.h"
#include "worker/data/block_reader.h"
#include "worker/data/cache_file.h"
#include "worker/data/record_reader.h"

namespace oarlock {
namespace {

constexpr size_t kLookAhead = 8;
constexpr size_t kPrefetchBytes = 512;

[[gnu::always_inline]] inline void prefetch(std::string_view record) {
  const size_t size = std::min(record.size(), kPrefetchBytes);
  for (size_t at = 0; at < size; at += kAlignment) __builtin_prefetch(record.data() + at);
  __builtin_prefetch(record.data() + size - 1);
}

// Keeps the resident part of a mapping within a budget, by dropping all of it whenever too much
// has been touched. Thread-safe; a race costs at most a few page faults.
class ResidentBudget {
 public:
  ResidentBudget(const MappedFile& file, size_t bytes)
      : file_(file),
        first_(region_of(file.text().data())),
        limit_(bytes >> kRegionBits),
        touched_(region_of(&file.text().back()) - first_ + 1) {}

  bool holds_whole_file() const { return touched_.size() <= limit_; }

  // Call before reading these bytes; `size` is not 0.
  void touch(const char* data, size_t size) const {
    if (holds_whole_file()) return;
    for (size_t region = region_of(data); region <= region_of(data + size - 1); ++region) {
      if (!touched_[region - first_].load(std::memory_order_relaxed)) admit(region - first_);
    }
  }

 private:
  // One fault can map a whole huge page of the file, so the budget counts regions of 2 MiB.
  static constexpr int kRegionBits = 21;

  static size_t region_of(const char* at) { return reinterpret_cast<uintptr_t>(at) >> kRegionBits; }

  void admit(size_t region) const {
    const std::lock_guard lock(mutex_);
    if (touched_[region]) return;
    if (++count_ > limit_) {
      file_.forget(0, file_.text().size());
      for (std::atomic<bool>& touched : touched_) touched.store(false, std::memory_order_relaxed);
      count_ = 1;
    }
    touched_[region] = true;
  }

  const MappedFile& file_;
  size_t first_;
  size_t limit_;
  mutable std::vector<std::atomic<bool>> touched_;
  mutable std::mutex mutex_;
  mutable size_t count_ = 0;
};

// A cache of up to this size stays resident as a whole.
size_t resident_bytes(const CacheFooter& footer, size_t shuffle_buffer) {
  constexpr double kLeast = 96 << 20;
  constexpr double kMost = 4.0 * (1 << 30);
  const double row = static_cast<double>(footer.file_bytes) / static_cast<double>(footer.rows);
  return static_cast<size_t>(std::min(kMost, kLeast + row * static_cast<double>(shuffle_buffer)));
}

}  // namespace

class Dataset::Reader {
 public:
  Reader(const Path& path, size_t shuffle_buffer)
      : cache(path),
        layout_(cache.footer.layout),
        base_(cache.mapped.text().data()),
        records_(layout_, cache.schema, cache.damage_message()),
        budget_(cache.mapped, resident_bytes(cache.footer, shuffle_buffer)),
        blocks_(budget_.holds_whole_file() ? nullptr
                                           : std::make_unique<BlockReader>(cache, shuffle_buffer)) {
  }

  void read(std::span<const uint64_t> rows, Samples& out) const {
    const FlushSubnormals flush;  // Values get the same bits on and off the pool's threads.
    records_.start(rows.size(), out);
    const bool in_order =
        rows.size() >= kShuffleBlockRows && rows.back() - rows.front() == rows.size() - 1;
    blocks_ && !in_order ? read_blocks(rows, out) : read_mapped(rows, out);
    if (cache.mapped.lost_pages()) cache.refuse();
    RecordReader::finish(out);
  }

  std::string_view kept(uint64_t row, size_t column) const {
    if (column >= layout_.kept) throw Error("{} keeps no column {}", cache.name, column);
    return records_.kept(find_record(find_entries(row), row), column);
  }

  const CacheFile cache;

 private:
  void read_mapped(std::span<const uint64_t> rows, Samples& out) const {
    // A row's index entry and then its record are each asked for kLookAhead rows before their use,
    // so that the cache misses overlap the copying.
    std::array<const char*, kLookAhead> entries{};
    std::array<std::pair<std::string_view, const char*>, kLookAhead> records;
    for (size_t i = 0; i < rows.size() + 2 * kLookAhead; ++i) {
      const size_t slot = i % kLookAhead;
      if (i >= 2 * kLookAhead) {
        const auto& [bytes, group] = records[slot];
        cache.verify(bytes, group, rows[i - 2 * kLookAhead]);
        records_.read(bytes, i - 2 * kLookAhead, out);
      }
      if (i >= kLookAhead && i - kLookAhead < rows.size())
        records[slot] = {find_record(entries[slot], rows[i - kLookAhead]), entries[slot]};
      if (i < rows.size()) entries[slot] = find_entries(rows[i]);
    }
  }

  void read_blocks(std::span<const uint64_t> rows, Samples& out) const {
    std::vector<std::shared_ptr<const BlockReader::Block>> blocks;
    blocks_->find(rows, blocks);
    for (size_t i = 0; i < rows.size(); ++i) __builtin_prefetch(blocks[i]->entries(rows[i]));
    for (size_t i = 0; i < rows.size() + kLookAhead; ++i) {
      if (i < rows.size()) prefetch(blocks[i]->record(rows[i]));
      if (i < kLookAhead) continue;
      const size_t place = i - kLookAhead;
      const uint64_t row = rows[place];
      const std::string_view record = blocks[place]->record(row);
      const auto entry = load<RowEntry>(blocks[place]->entries(row));
      if (entry.checksum != RowEntry::checksum_of(record, row)) cache.refuse();
      records_.read(record, place, out);
    }
  }

  const char* find_entries(uint64_t row) const {
    if (row >= cache.footer.rows) throw Error("{} has no row {}", cache.name, row);
    budget_.touch(base_ + cache.footer.directory_offset + row / kGroupRows * sizeof(uint64_t),
                  sizeof(uint64_t));
    const char* entries = cache.entries_of(row);
    const char* own = entries + row % kGroupRows * sizeof(RowEntry);
    budget_.touch(own, 2 * sizeof(RowEntry));
    __builtin_prefetch(own);
    __builtin_prefetch(own + sizeof(RowEntry));
    return entries;
  }

  std::string_view find_record(const char* entries, uint64_t row) const {
    const std::string_view record = cache.record(entries, row);
    budget_.touch(record.data(), record.size());
    prefetch(record);
    return record;
  }

  const RecordLayout layout_;
  const char* const base_;
  const RecordReader records_;
  const ResidentBudget budget_;
  const std::unique_ptr<BlockReader> blocks_;  // Null if the whole cache stays resident.
};

Dataset::Dataset(const Path& cache, size_t shuffle_buffer)
    : reader_(std::make_unique<Reader>(cache, shuffle_buffer)) {}
Dataset::Dataset(Dataset&&) noexcept = default;
Dataset& Dataset::operator=(Dataset&&) noexcept = default;
Dataset::~Dataset() = default;

uint64_t Dataset::rows() const { return reader_->cache.footer.rows; }
const Schema& Dataset::schema() const { return reader_->cache.schema; }
size_t Dataset::kept_columns() const { return reader_->cache.footer.layout.kept; }

std::string Dataset::fingerprint() const {
  const Digest& content = reader_->cache.footer.content;
  if (schema().vocabulary.empty()) return to_hex(content);
  // Different texts can have the same ids.
  Hasher hasher;
  hasher.add(&content, sizeof(content));
  for (const std::string& token : schema().vocabulary) {
    const uint64_t size = token.size();
    hasher.add(&size, sizeof(size));
    hasher.add(token.data(), size);
  }
  return to_hex(hasher.digest());
}

void Dataset::read(std::span<const uint64_t> rows, Samples& out) const { reader_->read(rows, out); }

std::string_view Dataset::kept(uint64_t row, size_t column) const {
  return reader_->kept(row, column);
}

}  // namespace oarlock
