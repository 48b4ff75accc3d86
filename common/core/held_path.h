#pragma once

#include <sys/stat.h>

#include <cerrno>

#include "common/core/read_only_file.h"

namespace oarlock {

// Tells whether a local name still leads to the file or folder that it led to at first. It keeps
// that one open, so that no other can get its inode. Thread-safe.
class HeldPath {
 public:
  explicit HeldPath(const Path& path) : path_(std::filesystem::absolute(path)), file_(path) {}

  // True if the file or folder has been removed or moved. A file system that does not answer proves
  // neither.
  bool is_lost() const {
    struct stat held {};
    struct stat named {};
    if (stat(path_.c_str(), &named) != 0 || fstat(file_.descriptor, &held) != 0)
      return errno == ENOENT || errno == ENOTDIR || errno == ESTALE || errno == EBADF;
    return held.st_dev != named.st_dev || held.st_ino != named.st_ino;
  }

 private:
  Path path_;
  ReadOnlyFile file_;
};

}  // namespace oarlock
