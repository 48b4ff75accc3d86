#include "worker/data/dataset.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>

#include "common/core/error.h"
#include "worker/data/cache_file.h"
#include "worker/data/record_reader.h"

namespace oarlock {
namespace {

constexpr size_t kLookAhead = 8;
constexpr size_t kPrefetchBytes = 512;

// Keeps the resident part of a mapping within a budget, by dropping all of it whenever too much
// has been touched. Thread-safe; a race costs at most a few page faults.
class ResidentBudget {
 public:
  ResidentBudget(const MappedFile& file, size_t bytes)
      : file_(file),
        first_(region_of(file.text().data())),
        limit_(bytes >> kRegionBits),
        touched_(region_of(&file.text().back()) - first_ + 1) {}

  // Call before reading these bytes; `size` is not 0.
  void touch(const char* data, size_t size) const {
    if (touched_.size() <= limit_) return;
    for (size_t region = region_of(data); region <= region_of(data + size - 1); ++region) {
      if (!touched_[region - first_].load(std::memory_order_relaxed)) admit(region - first_);
    }
  }

 private:
  // One fault can map a whole huge page of the file, so count in those.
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

// Room for one shuffle window, and for the partly used regions at the ends of its blocks.
size_t resident_bytes(const CacheFooter& footer, size_t shuffle_buffer) {
  constexpr double kEnds = 96 << 20;
  constexpr double kMost = 4.0 * (1 << 30);
  const double row = static_cast<double>(footer.file_bytes) / static_cast<double>(footer.rows);
  return static_cast<size_t>(std::min(kMost, kEnds + row * static_cast<double>(shuffle_buffer)));
}

}  // namespace

class Dataset::Reader {
 public:
  Reader(const Path& path, size_t shuffle_buffer)
      : cache(path),
        layout_(cache.footer.layout),
        base_(cache.mapped.text().data()),
        records_(layout_, cache.schema, cache.damage_message()),
        budget_(cache.mapped, resident_bytes(cache.footer, shuffle_buffer)) {}

  void read(std::span<const uint64_t> rows, Samples& out) const {
    const FlushSubnormals flush;  // The same bits on and off the pool.
    records_.start(rows.size(), out);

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
    if (cache.mapped.lost_pages()) cache.refuse();
    RecordReader::finish(out);
  }

  std::string_view kept(uint64_t row, size_t column) const {
    if (column >= layout_.kept) throw Error("{} keeps no column {}", cache.name, column);
    return records_.kept(find_record(find_entries(row), row), column);
  }

  const CacheFile cache;

 private:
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
    const uint64_t start = record.data() - base_;
    const uint64_t stop = start + std::min(record.size(), kPrefetchBytes);
    for (uint64_t at = start - start % kAlignment; at < stop; at += kAlignment) {
      __builtin_prefetch(base_ + at);
    }
    return record;
  }

  const RecordLayout layout_;
  const char* const base_;
  const RecordReader records_;
  const ResidentBudget budget_;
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
