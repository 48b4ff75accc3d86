#pragma once

#include <sys/types.h>

#include <string>

#include "common/core/file.h"

namespace oarlock {

// A private local folder whose files are of use only while a process holds it. Several processes of
// one user may, and the last to leave removes it. If they were all killed, the next TransientFolder
// in the same parent does.
class TransientFolder {
 public:
  // Makes `parent` too, if need be. Throws InputError if the folder cannot be had.
  TransientFolder(const Path& parent, uint64_t number);
  ~TransientFolder();
  TransientFolder(const TransientFolder&) = delete;
  TransientFolder& operator=(const TransientFolder&) = delete;

  const Path& path() const { return path_; }

  // Removes this user's transient folders in `parent` that nobody holds.
  static void sweep(const Path& parent) noexcept;

 private:
  Path path_;
  int descriptor_ = -1;
  pid_t process_;  // A forked child shares the lock, and must not take it for its own.
};

}  // namespace oarlock
