#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "common/core/error.h"
#include "common/core/transient_folder.h"

namespace oarlock {

// Rows could not be written to a SpillFile, as on a full disk. No row has been lost.
class CannotSpill : public Error {
 public:
  using Error::Error;
};

// The file of one store's spilled rows, which is handed out in extents of one size. It is of use
// only to the process that writes it, so it is never synced. A Spill owns it. Thread-safe.
class SpillFile {
 public:
  static constexpr size_t kExtentBytes = size_t{1} << 16;
  // Writes cover whole pages, or the system would first read the rest of one.
  static constexpr size_t kPageBytes = 4096;

  // While a Hold lives, the extents that are freed after its making keep their bytes.
  using Hold = std::shared_ptr<const void>;

  // Throws InputError if it cannot write in `folder`.
  explicit SpillFile(const Path& folder);
  ~SpillFile();
  SpillFile(const SpillFile&) = delete;
  SpillFile& operator=(const SpillFile&) = delete;

  const Path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  uint64_t disk_bytes() const;

  // An extent is known by its offset in the file.
  uint64_t take_extent();
  void free_extent(uint64_t extent);
  Hold hold();
  // Makes the extents that nobody holds available again, and gives spare ones back to the disk.
  void reclaim();

  // Throws CannotSpill.
  void write(uint64_t offset, const void* data, size_t size) const;
  // Throws Error.
  void read(uint64_t offset, void* data, size_t size) const;
  void expect_read(uint64_t extent) const;

 private:
  struct Retired {
    Hold hold;
    std::vector<uint64_t> extents;  // Those freed between its making and the next one's.
  };

  TransientFolder folder_;
  Path path_;
  int descriptor_;
  mutable std::mutex mutex_;  // Guards the rest.
  uint64_t end_ = 0;
  std::set<uint64_t> spare_;  // Free extents that still take room on the disk.
  std::set<uint64_t> holes_;  // The other free ones.
  std::deque<Retired> retired_;
};

}  // namespace oarlock
