#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "common/core/ids.h"
#include "common/core/layout.h"
#include "common/core/parameters.h"
#include "common/formats/manifest.h"
#include "common/formats/safetensors.h"

namespace oarlock {

// The names inside one shard's file. A "plane" is a parameter's weights (plane 0) or one array of
// its optimizer state.
std::string dense_tensor_name(const std::string& parameter);  // [planes, elements]
std::string table_ids_name(const std::string& table);         // [rows]
std::string table_rows_name(const std::string& table);        // [rows, planes, dim]
std::string table_starts_name(const std::string& table);      // [partitions + 1]
// Only for tables whose rows have them.
std::string table_squares_name(const std::string& table);  // [rows]
std::string table_dates_name(const std::string& table);    // [rows]
// The table in which ids wait for a row of `table`.
TableSpec counts_of(const TableSpec& table);

// A table's rows in one partition, in ascending order of id.
struct StoredRows {
  std::span<const Id> ids;
  const float* values = nullptr;  // [ids, planes, dim]
  size_t planes = 0;
  const float* squares = nullptr;  // These two are null, or [ids].
  const uint64_t* dates = nullptr;
};

// For one shard's file, which holds `partitions`. Both throw InputError naming it.
void verify_part(const SafetensorsReader& part, const FileSum& sum, const Poll& poll);
StoredRows rows_in_part(const SafetensorsReader& part, const Range& partitions,
                        const TableSpec& table, size_t partition);

// A mapped checkpoint, read without regard to how many shards wrote it. A file's checksum and
// the order of its ids are verified before any of its values is handed out. Damage throws
// InputError naming the file. Thread-safe.
class Checkpoint {
 public:
  explicit Checkpoint(Path folder);

  const Path& folder() const { return folder_; }
  const Manifest& manifest() const { return manifest_; }

  // Checks every file now.
  void verify(const Poll& poll = {}) const;

  // Copies the elements from `first` on. Here and below, `poll` is called while a file is verified.
  void read_dense(const DenseSpec& parameter, size_t plane, size_t first, std::span<float> values,
                  const Poll& poll = {}) const;

  // Valid while the checkpoint lives.
  StoredRows rows(const TableSpec& table, size_t partition, const Poll& poll = {}) const;
  bool has_table(const TableSpec& table) const;
  uint64_t row_count(const TableSpec& table) const;
  // The same for each partition. It verifies no part, as a server reads only its own.
  std::vector<uint64_t> partition_sizes(const TableSpec& table) const;

  // As MappedFile's, for every file.
  void survive_lost_pages() const;
  void require_unchanged() const;

  // Takes what has been read out of resident memory. It stays readable.
  void forget() const;

 private:
  struct Part {
    explicit Part(const Path& path) : reader(path) {}
    SafetensorsReader reader;
    std::mutex mutex;
    bool verified = false;
  };

  const SafetensorsReader& verified(size_t part, const Poll& poll = {}) const;

  Path folder_;
  Manifest manifest_;
  std::vector<std::unique_ptr<Part>> parts_;
  std::vector<size_t> part_of_partition_;
};

}  // namespace oarlock
