#pragma once

#include <memory>
#include <vector>

#include "common/protocol/resident.h"
#include "pserver/table/spilled_rows.h"

namespace oarlock {

class ScratchFile;

// A store's tables at one moment, when some of their rows were spilled. A Snapshot owns it, and one
// thread at a time reads it.
//
// No row can be spilled while its table has a TableSnapshot. So the first read copies the rows in
// memory of all tables to a scratch file, which is quick, and releases those snapshots. Each
// table's rows are then put in order through another.
class SpilledSnapshot {
 public:
  struct Tiers {
    std::shared_ptr<TableImage> in_memory;
    SpilledRows::Frozen spilled;
    size_t width;
  };
  struct Options {
    Range partitions;
    size_t sort_bytes;  // The memory for putting rows in order.
    Path scratch;       // A local folder, or empty for $TMPDIR.
  };

  // `file` must outlive this object.
  SpilledSnapshot(SpillFile& file, std::vector<Tiers> tables, Options options);
  ~SpilledSnapshot();
  SpilledSnapshot(const SpilledSnapshot&) = delete;
  SpilledSnapshot& operator=(const SpilledSnapshot&) = delete;

  TableImage& table(size_t index);
  // Does that copying now, unless it has been done.
  void drain_memory(const Poll& poll);
  // It expires with this object, and until then no extent that is freed can be used again.
  std::weak_ptr<const void> lifetime() const { return lifetime_; }

 private:
  class Image;

  const SpillFile& file_;
  SpillFile::Hold hold_;
  Options options_;
  std::vector<std::unique_ptr<Image>> images_;
  std::unique_ptr<ScratchFile> drained_;
  std::shared_ptr<const void> lifetime_ = std::make_shared<char>();
};

}  // namespace oarlock
