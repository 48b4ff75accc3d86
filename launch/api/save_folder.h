#pragma once

#include "common/formats/manifest.h"

namespace oarlock {

// Restricts the checkpoints in `folder` to the users who can read `sources`. Call it before a save.
void keep_private(const Path& folder, std::span<const Path> sources);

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

  // Replaces the folder's earlier checkpoint.
  void commit(const Manifest& manifest) const;

 private:
  Path folder_;
  int lock_ = -1;
};

}  // namespace oarlock
