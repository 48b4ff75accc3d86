#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "common/core/file.h"
#include "common/core/parameters.h"

namespace oarlock {

enum class DType { kU64, kF32 };

struct TensorInfo {
  std::string name;
  DType dtype;
  Shape shape;
};

using Metadata = std::map<std::string, std::string>;

// Writes a safetensors file in bounded memory. The same tensors give the same bytes. The file
// appears only on `commit`. For one thread at a time.
class SafetensorsWriter {
 public:
  SafetensorsWriter(const Path& path, std::span<const TensorInfo> tensors, const Metadata& metadata,
                    Permissions most = Permissions::all, Leftovers leftovers = Leftovers::kAllowed,
                    Durability durability = Durability::kSurvivesPowerLoss);

  // Adds to the end of tensor number `tensor`. Tensors may be filled in any order, or by turns.
  void append(size_t tensor, std::span<const float> values) { put(tensor, std::as_bytes(values)); }
  void append(size_t tensor, std::span<const uint64_t> ids) { put(tensor, std::as_bytes(ids)); }

  // All that precedes the tensors.
  const std::string& header() const { return header_; }

  uint64_t bytes() const { return bytes_; }  // The size of the whole file.

  // Overwrites the value of a key of the metadata with another of the same length. Neither may
  // need escaping in JSON.
  void replace_metadata(const std::string& key, std::string_view value);

  // Every tensor must be full for either. After `finish` the caller commits the file.
  void commit() { finish().commit(durability_); }
  FileWriter& finish();

 private:
  struct Cursor {
    uint64_t next;
    uint64_t end;
  };

  void put(size_t tensor, std::span<const std::byte> bytes);

  FileWriter file_;
  Durability durability_;
  std::string header_;
  uint64_t bytes_ = 0;
  std::vector<Cursor> cursors_;
  size_t unsynced_ = 0;
};

// Reads a mapped safetensors file. A method throws InputError, naming the file, if the tensor is
// missing or of another type. Any thread may read it.
class SafetensorsReader {
 public:
  // With kOnDemand each tensor is fetched when it is first asked for.
  explicit SafetensorsReader(const Path& path,
                             MappedFile::Fetch fetch = MappedFile::Fetch::kAtOnce);

  const Path& path() const { return path_; }
  const MappedFile& file() const { return file_; }
  const Metadata& metadata() const { return metadata_; }
  bool contains(const std::string& name) const { return tensors_.contains(name); }
  std::vector<std::string> names() const;
  const Shape& shape(const std::string& name) const;
  DType dtype(const std::string& name) const { return entry(name).dtype; }

  // The views that `header`, `bytes`, `floats` and `ids` return are valid while the reader lives.
  std::string_view header() const { return header_; }  // All that precedes the tensors.
  std::span<const std::byte> bytes(const std::string& name) const;
  std::span<const float> floats(const std::string& name) const;
  std::span<const uint64_t> ids(const std::string& name) const;

 private:
  struct Entry {
    DType dtype;
    Shape shape;
    const std::byte* data;
  };

  void parse();
  const Entry& entry(const std::string& name) const;
  const std::byte* data(const std::string& name, DType dtype) const;

  Path path_;
  MappedFile file_;
  std::string_view header_;
  Metadata metadata_;
  std::map<std::string, Entry> tensors_;
};

}  // namespace oarlock
