#include "worker/data/dataset.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <limits>
#include <mutex>

#include "common/core/error.h"
#include "worker/data/cache_file.h"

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

uint32_t list_end(size_t ids, size_t rows) {
  if (ids > std::numeric_limits<uint32_t>::max()) {
    throw InputError("train.batch: these {} rows hold over 2^32 ids", rows);
  }
  return static_cast<uint32_t>(ids);
}

void append_tokens(std::string_view items, Buffer<Id>& out) {
  const size_t count = items.size() / sizeof(uint32_t);
  out.resize(out.size() + count);
  Id* ids = out.end() - count;
  for (size_t i = 0; i < count; ++i) ids[i] = load<uint32_t>(items.data() + i * sizeof(uint32_t));
}

}  // namespace

class Dataset::Reader {
 public:
  Reader(const Path& path, size_t shuffle_buffer)
      : cache(path),
        layout_(cache.footer.layout),
        base_(cache.mapped.text().data()),
        byte_values_(byte_values(layout_)),
        budget_(cache.mapped, resident_bytes(cache.footer, shuffle_buffer)) {}

  void read(std::span<const uint64_t> rows, Samples& out) const {
    const FlushSubnormals flush;  // The same bits on and off the pool.
    out.rows = rows.size();
    out.labels.resize(rows.size());
    out.dense.resize(rows.size() * layout_.dense);
    out.sparse.resize(layout_.sparse_columns());
    out.targets.clear();
    for (size_t column = 0; column < out.sparse.size(); ++column) {
      IdLists& lists = out.sparse[column];
      lists.starts.resize(rows.size() + 1);
      lists.starts[0] = 0;
      lists.ids.resize(column < layout_.singles ? rows.size() : 0);
      lists.weights.clear();
    }

    // A row's index entry and then its record are each asked for kLookAhead rows before their use,
    // so that the cache misses overlap the copying.
    std::array<const char*, kLookAhead> entries{};
    std::array<std::string_view, kLookAhead> records;
    for (size_t i = 0; i < rows.size() + 2 * kLookAhead; ++i) {
      const size_t slot = i % kLookAhead;
      if (i >= 2 * kLookAhead) read_row(records[slot], i - 2 * kLookAhead, out);
      if (i >= kLookAhead && i - kLookAhead < rows.size())
        records[slot] = find_record(entries[slot]);
      if (i < rows.size()) entries[slot] = find_entry(rows[i]);
    }
    for (IdLists& lists : out.sparse) lists.ids.resize(lists.starts[rows.size()]);
  }

  std::string_view kept(uint64_t row, size_t column) const {
    if (column >= layout_.kept) throw Error("{} keeps no column {}", cache.name, column);
    std::string_view rest = find_record(find_entry(row));
    rest.remove_prefix(layout_.lists_offset());
    for (size_t i = 0; i < layout_.lists; ++i) take_array(rest, sizeof(Id) + sizeof(float));
    for (size_t i = 0; i < column; ++i) take_array(rest, 1);
    return take_array(rest, 1);
  }

  const CacheFile cache;

 private:
  // Offsets are checked, because only `build_cache` compares the rows' checksum.
  const char* find_entry(uint64_t row) const {
    if (row >= cache.footer.rows) throw Error("{} has no row {}", cache.name, row);
    const uint64_t directory = cache.footer.directory_offset;
    const char* group = base_ + directory + row / kGroupRows * sizeof(uint64_t);
    budget_.touch(group, sizeof(uint64_t));
    const uint64_t entry = load<uint64_t>(group) + row % kGroupRows * sizeof(uint64_t);
    if (entry > directory) cache.refuse();
    budget_.touch(base_ + entry, 2 * sizeof(uint64_t));
    __builtin_prefetch(base_ + entry);
    __builtin_prefetch(base_ + entry + sizeof(uint64_t));
    return base_ + entry;
  }

  std::string_view find_record(const char* entry) const {
    const auto [start, end] = load<std::array<uint64_t, 2>>(entry);
    if (start > end || end > cache.footer.directory_offset ||
        end - start < layout_.lists_offset()) {
      cache.refuse();
    }
    budget_.touch(base_ + start, end - start);
    const uint64_t stop = std::min(end, start + kPrefetchBytes);
    for (uint64_t at = start - start % kAlignment; at < stop; at += kAlignment) {
      __builtin_prefetch(base_ + at);
    }
    return {base_ + start, end - start};
  }

  void read_row(std::string_view record, size_t row, Samples& out) const {
    out.labels[row] = load<float>(record.data());
    read_dense(record.data() + sizeof(float), out.dense.data() + row * layout_.dense);
    const char* single = record.data() + layout_.singles_offset();
    for (IdLists& lists : std::span(out.sparse).first(layout_.singles)) {
      // No branch: the next id overwrites a missing one.
      const uint32_t count = lists.starts[row];
      lists.ids[count] = load<Id>(single);
      lists.starts[row + 1] = count + (single[sizeof(Id)] & 1);
      single += kSingleIdBytes;
    }
    if (layout_.lists > 0) read_lists(record, row, out);
    if (layout_.token_arrays > 0) read_tokens(record, row, out);
  }

  // Takes a count and that many items off the front of `rest`, and returns the items.
  std::string_view take_array(std::string_view& rest, size_t item_bytes) const {
    if (rest.size() < sizeof(uint32_t)) cache.refuse();
    const size_t size = load<uint32_t>(rest.data()) * item_bytes;
    const std::string_view items = rest.substr(sizeof(uint32_t), size);
    if (items.size() != size) cache.refuse();
    rest.remove_prefix(sizeof(uint32_t) + size);
    return items;
  }

  void read_dense(const char* from, float* __restrict out) const {
    const size_t width = layout_.dense;
    if (layout_.dense_bytes == 1) {
      for (size_t i = 0; i < width; ++i) out[i] = byte_values_[load<uint8_t>(from + i)];
    } else {
      for (size_t i = 0; i < width; ++i) out[i] = load<float>(from + i * sizeof(float));
    }
    const float* shift = cache.schema.shift.data();
    const float* factor = cache.schema.factor.data();
    for (size_t i = 0; i < cache.schema.shift.size(); ++i) out[i] = (out[i] - shift[i]) * factor[i];
    // A missing value is NaN up to here.
    for (size_t i = 0; i < width; ++i) out[i] = out[i] == out[i] ? out[i] : 0;
  }

  void read_lists(std::string_view record, size_t row, Samples& out) const {
    record.remove_prefix(layout_.lists_offset());
    for (size_t column = layout_.singles; column < out.sparse.size(); ++column) {
      IdLists& lists = out.sparse[column];
      const std::string_view items = take_array(record, sizeof(Id) + sizeof(float));
      const size_t count = items.size() / (sizeof(Id) + sizeof(float));
      const size_t start = lists.ids.size();
      lists.starts[row + 1] = list_end(start + count, out.rows);
      if (count == 0) continue;
      lists.ids.resize(start + count);
      lists.weights.resize(start + count);
      std::memcpy(&lists.ids[start], items.data(), count * sizeof(Id));
      std::memcpy(&lists.weights[start], items.data() + count * sizeof(Id), count * sizeof(float));
    }
  }

  void read_tokens(std::string_view record, size_t row, Samples& out) const {
    record.remove_prefix(layout_.lists_offset());
    IdLists& lists = out.sparse.back();
    append_tokens(take_array(record, sizeof(uint32_t)), lists.ids);
    lists.starts[row + 1] = list_end(lists.ids.size(), out.rows);
    if (layout_.token_arrays == 1) return;
    append_tokens(take_array(record, sizeof(uint32_t)), out.targets);
    if (out.targets.size() != lists.ids.size()) cache.refuse();
  }

  const RecordLayout layout_;
  const char* const base_;
  const std::array<float, 256> byte_values_;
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
