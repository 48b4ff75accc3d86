#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "common/core/ids.h"
#include "common/core/layout.h"
#include "common/core/parameters.h"
#include "common/core/rates.h"
#include "common/formats/manifest.h"
#include "common/formats/safetensors.h"
#include "common/formats/table_rows.h"

namespace oarlock {

// The tensors' names inside one shard's file. A "plane" is a parameter's weights (plane 0) or one
// array of its optimizer state.
std::string dense_tensor_name(const std::string& parameter);  // [planes, elements]
std::string table_ids_name(const std::string& table);         // [rows]
std::string table_rows_name(const std::string& table);        // [rows, planes, dim]
std::string table_starts_name(const std::string& table);      // [partitions + 1]
// Only a table with row-wise Adagrad has squares, and only one that evicts rows has dates.
std::string table_squares_name(const std::string& table);  // [rows]
std::string table_dates_name(const std::string& table);    // [rows]
// Only a part that holds changes has these two: the ids that have lost their rows, in the order of
// their partitions, and the number of rows that each partition has with the changes.
std::string table_removed_name(const std::string& table);  // [removed]
std::string table_sizes_name(const std::string& table);    // [partitions]
// Such a part's metadata has its base's Checkpoint::identity under this key.
inline constexpr const char* kBaseKey = "oarlock.base";
// The table that counts the occurrences of ids that have not yet been admitted to `table`.
TableSpec counts_of(const TableSpec& table);
// A job with a delay also saves what the last step has overwritten: of each dense parameter and
// table, under this name and with one plane. Such rows are never changes to a base.
std::string earlier_name(const std::string& parameter);
// The metadata of each shard's file, for the rates that a script has set.
Metadata metadata_of(const Rates& rates);

// Throws InputError, naming the file, unless one shard's file has the size and checksum in `sum`.
void verify_part(const SafetensorsReader& part, const FileSum& sum, const Poll& poll);
// One partition's rows in a shard's file, which holds `partitions`. Throws InputError, naming the
// file, if it does not hold the table.
StoredRows rows_in_part(const SafetensorsReader& part, const Range& partitions,
                        const TableSpec& table, size_t partition);

// A mapped checkpoint, read without regard to how many shards wrote it. A file's checksum and the
// order of its ids are verified before any of its values is handed out. Damage throws InputError
// naming the file. A SavedModel owns one, and a server opens one for the length of a restore.
// Thread-safe.
//
// A part may hold only the rows that differ from a *base*, which is a full checkpoint in the same
// folder. The methods then give the base's rows with those changes.
//
// From an object store, a file is fetched only when it is verified.
//
// A method that takes a `poll` calls it while a file is being verified.
class Checkpoint {
 public:
  explicit Checkpoint(Path folder);

  const Path& folder() const { return folder_; }
  const Manifest& manifest() const { return manifest_; }

  // A hash of the parts' checksums.
  std::string identity() const;

  // Checks every file now.
  void verify(const Poll& poll = {}) const;
  // The same for only those files that have rows of `partitions`.
  void verify(const Range& partitions, const Poll& poll) const;

  // The rates that a script had set.
  Rates rates(const Poll& poll = {}) const;

  // Copies one plane of a dense parameter into `values`, from element `first` on.
  void read_dense(const DenseSpec& parameter, size_t plane, size_t first, std::span<float> values,
                  const Poll& poll = {}) const;

  // The results of `rows` and `weights` are valid while the checkpoint lives.
  StoredRows rows(const TableSpec& table, size_t partition, const Poll& poll = {}) const;
  TableRows weights(const TableSpec& table) const;
  // The partition's rows as its own part has them, without those of a base.
  StoredRows own_rows(const TableSpec& table, size_t partition, const Poll& poll) const;
  // Whether any part has a tensor of that name.
  bool has_tensor(const std::string& name) const;
  bool has_table(const TableSpec& table) const;
  uint64_t row_count(const TableSpec& table) const;
  // The table's number of rows in each partition. It verifies no file, since a server reads only
  // the files that hold its own partitions.
  std::vector<uint64_t> partition_sizes(const TableSpec& table) const;

  // Turns a read of a page that a file has lost into zeros instead of SIGBUS. The caller must then
  // call `require_unchanged` after reading values, and before using them.
  void survive_lost_pages() const;
  // Throws Error if any file has been overwritten in place since it was opened.
  void require_unchanged() const;

  // Drops the pages that have been read from resident memory. They stay readable.
  void forget() const;

 private:
  struct Part {
    explicit Part(const Path& path) : reader(path, MappedFile::Fetch::kOnDemand) {}
    SafetensorsReader reader;
    std::mutex mutex;
    bool verified = false;
    const Checkpoint* base = nullptr;
  };

  const SafetensorsReader& verified(size_t part, const Poll& poll = {}) const;
  void open_base(size_t part, uint64_t step);
  StoredRows base_rows(const TableSpec& table, size_t partition, const Poll& poll) const;

  Path folder_;
  Manifest manifest_;
  std::vector<std::unique_ptr<Part>> parts_;
  std::map<uint64_t, std::unique_ptr<Checkpoint>> bases_;  // By step.
  std::vector<size_t> part_of_partition_;
};

}  // namespace oarlock
