#pragma once

// The cache's format, in the machine's byte order:
//
//   each group of kGroupRows rows   their records; then a RowEntry for each, and one for their end
//   directory                       uint64 for each group: where its entries are
//   notes                           the schema as JSON, a newline, and a line for each warning
//   CacheFooter
//
// A group's entries lie beside its records, so neither writer nor reader holds a whole index.

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/core/file.h"
#include "common/core/range.h"
#include "common/core/thread_pool.h"
#include "worker/data/record.h"
#include "worker/data/schema.h"

namespace oarlock {

// Raise this when the format changes, or when any input would parse to different records.
inline constexpr uint64_t kCacheVersion = 3;
inline constexpr uint64_t kGroupRows = 1024;

using Digest = std::array<uint64_t, 2>;

// An incremental 128-bit XXH3 hash.
class Hasher {
 public:
  Hasher();
  ~Hasher();

  void add(const void* data, size_t size);
  Digest digest() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

std::string to_hex(const Digest& digest);

// A record's place and checksum in one word. A training job compares the checksum at every read,
// and finds it in the cache line that it had to load anyway.
struct RowEntry {
  static uint64_t checksum_of(std::string_view record, uint64_t row);

  uint64_t distance : 40;  // From the record's start to the group's first entry.
  uint64_t checksum : 24;
};

struct CacheFooter {
  std::array<char, 8> magic = {'O', 'A', 'R', 'C', 'A', 'C', 'H', 'E'};
  uint64_t version = kCacheVersion;
  uint64_t file_bytes = 0;
  uint64_t rows = 0;
  uint64_t directory_offset = 0;
  uint64_t notes_offset = 0;
  RecordLayout layout;
  Digest content{};   // A hash of the records, their offsets, the directory and the layout.
  Digest checksum{};  // A hash of the footer up to here, and of the notes.
};

// Writes a cache file. Nothing is visible, or left behind, without a `commit`. It lives within one
// `build_cache` call. For one thread at a time.
class CacheWriter {
 public:
  CacheWriter(const Path& path, Permissions most);

  void add(const RecordBlock& block);
  // Most caches need not survive a power loss: a damaged one fails its checksum, and is built
  // again.
  void commit(const Schema& schema, std::string_view warning,
              Durability durability = Durability::kVisible);

 private:
  void append(const void* data, size_t size);
  void end_group();

  FileWriter file_;
  Hasher content_;
  CacheFooter footer_;
  std::vector<uint64_t> offsets_;  // Where the open group's records start, and where the last ends.
  std::vector<RowEntry> entries_;  // The open group's. Their distances are set when it ends.
  std::vector<uint64_t> directory_;
};

// A cache file, mapped for reading by a Dataset, or by `build_cache` to check it. The constructor
// throws Error unless the size, the footer and the notes are sound. Threads may share one.
struct CacheFile {
  explicit CacheFile(const Path& path);

  // Where the entries of a row's group are. Throws Error if they are not within the file.
  const char* entries_of(uint64_t row) const;
  // The record of `row`, given `entries_of(row)`. Throws Error if it is not within the file. Its
  // checksum is not compared.
  std::string_view record(const char* entries, uint64_t row) const;
  // Throws Error unless the record is as it was written.
  void verify(std::string_view record, const char* entries, uint64_t row) const;

  // Reads all the rows to compare their checksums, and tells `progress` the share that is done.
  bool rows_are_sound(ThreadPool& pool, const std::function<void(double)>& progress) const;
  bool are_sound(const Range& rows) const;
  std::string damage_message() const;
  [[noreturn]] void refuse() const;

  std::string name;
  MappedFile mapped;
  CacheFooter footer;
  Schema schema;
  std::string warning;
};

inline const char* CacheFile::entries_of(uint64_t row) const {
  const char* base = mapped.text().data();
  const auto at =
      load<uint64_t>(base + footer.directory_offset + row / kGroupRows * sizeof(uint64_t));
  if (at > footer.directory_offset ||
      (row % kGroupRows + 2) * sizeof(RowEntry) > footer.directory_offset - at) {
    refuse();
  }
  return base + at;
}

inline std::string_view CacheFile::record(const char* entries, uint64_t row) const {
  const auto [own, next] =
      load<std::array<RowEntry, 2>>(entries + row % kGroupRows * sizeof(RowEntry));
  const uint64_t start = own.distance;
  const uint64_t end = next.distance;
  if (start > static_cast<uint64_t>(entries - mapped.text().data()) ||
      start < end + footer.layout.lists_offset()) {
    refuse();
  }
  return {entries - start, start - end};
}

inline void CacheFile::verify(std::string_view record, const char* entries, uint64_t row) const {
  const auto entry = load<RowEntry>(entries + row % kGroupRows * sizeof(RowEntry));
  if (entry.checksum != RowEntry::checksum_of(record, row)) refuse();
}

}  // namespace oarlock
