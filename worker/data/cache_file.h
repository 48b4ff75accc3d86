#pragma once

// The cache's format, in the machine's byte order:
//
//   each group of kGroupRows rows   their records; then uint64[rows + 1], where each starts
//   directory                       uint64 for each group: where its offsets are
//   notes                           the schema as JSON, a newline, and a line for each warning
//   CacheFooter
//
// A group's offsets lie beside its records, so neither writer nor reader holds a whole index.

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/core/file.h"
#include "worker/data/record.h"
#include "worker/data/schema.h"

namespace oarlock {

// Raise this when the format changes, or what any input parses to.
inline constexpr uint64_t kCacheVersion = 1;
inline constexpr uint64_t kGroupRows = 1024;

using Digest = std::array<uint64_t, 2>;

// XXH3, 128 bits.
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

struct CacheFooter {
  std::array<char, 8> magic = {'O', 'A', 'R', 'C', 'A', 'C', 'H', 'E'};
  uint64_t version = kCacheVersion;
  uint64_t file_bytes = 0;
  uint64_t rows = 0;
  uint64_t directory_offset = 0;
  uint64_t notes_offset = 0;
  RecordLayout layout;
  Digest content{};   // Of the groups, the directory and the layout.
  Digest checksum{};  // Of the footer up to here, and the notes.
};

// Nothing is visible, or left behind, without a commit.
class CacheWriter {
 public:
  explicit CacheWriter(const Path& path);

  void add(const RecordBlock& block);
  void commit(const Schema& schema, std::string_view warning);

 private:
  void append(const void* data, size_t size);
  void end_group();

  FileWriter file_;
  Hasher content_;
  CacheFooter footer_;
  std::vector<uint64_t> offsets_;  // Of the open group.
  std::vector<uint64_t> directory_;
};

// A mapped cache. Throws Error unless the size, the footer and the notes are sound.
struct CacheFile {
  explicit CacheFile(const Path& path);

  // Reads all the rows to compare their checksum, and tells `progress` the share that is done.
  bool rows_are_sound(const std::function<void(double)>& progress) const;
  std::string damage_message() const;
  [[noreturn]] void refuse() const;

  std::string name;
  MappedFile mapped;
  CacheFooter footer;
  Schema schema;
  std::string warning;
};

}  // namespace oarlock
