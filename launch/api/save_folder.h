#pragma once

#include <set>

#include "common/core/storage/lease.h"
#include "common/formats/manifest.h"

namespace oarlock {

// Restricts the checkpoints in `folder` to the users who can read `sources`. Call it before a save.
void keep_private(const Path& folder, std::span<const Path> sources);

// The file in which a checkpoint holds the state of the script that made it.
Path script_state_path(const Path& checkpoint);

struct SaveOptions {
  size_t keep = 1;                // The newest checkpoints that stay.
  std::set<uint64_t> spared;      // Others that stay, by their numbers.
  std::string_view script_state;  // If not empty, it goes into `script_state_path`.
};

// One save into a session's folder. Saves into the same folder take turns, across processes. A
// ParameterService holds one for the length of its `save`; in a launched job only worker 0 does.
class SaveFolder {
 public:
  // Makes `pending(folder)`, empty. Throws InputError if it cannot.
  explicit SaveFolder(Path folder);
  ~SaveFolder();
  SaveFolder(const SaveFolder&) = delete;
  SaveFolder& operator=(const SaveFolder&) = delete;

  // Where the shards write.
  static Path pending(const Path& folder);

  void commit(const Manifest& manifest, const SaveOptions& options) const;

 private:
  Path folder_;
  int lock_ = -1;
  std::unique_ptr<Lease> lease_;  // For an object store, in place of `lock_`.
};

}  // namespace oarlock
