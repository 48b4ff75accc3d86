#pragma once

#include "common/formats/checkpoint.h"
#include "common/protocol/resident.h"
#include "pserver/table/table.h"

namespace oarlock {

// The rows of a table's image that differ from those of a checkpoint, in any bit. Comparing them,
// rather than noting changes as they happen, gives every replica the same rows whatever its past.
// The thread that saves a snapshot owns it.
class ChangedRows final : public TableImage {
 public:
  // Reads `image` through. `table` gives only the shape of its rows. The changed rows wait in a
  // TemporaryFile in the folder `scratch`.
  ChangedRows(TableImage& image, const Table& table, const Checkpoint& base, const Path& scratch,
              const Poll& poll);

  size_t rows() const override { return ids_.size(); }
  std::vector<uint64_t> read(const Emit& emit, const Poll& poll) override;
  void release() noexcept override { values_.reset(); }

  // The base's ids that the image lacks, in order of partition and then id.
  std::span<const Id> removed() const { return removed_; }
  // The image's number of rows in each partition.
  std::span<const uint64_t> sizes() const { return sizes_; }

 private:
  Range partitions_;
  size_t width_;
  Buffer<Id> ids_;
  std::optional<TemporaryFile> values_;
  Buffer<Id> removed_;
  std::vector<uint64_t> sizes_;
};

}  // namespace oarlock
