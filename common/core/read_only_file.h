#pragma once

#include <fcntl.h>
#include <unistd.h>

#include "common/core/file.h"

namespace oarlock {

// Owns a descriptor for reading, which is negative, with errno set, if the file cannot be opened.
// Opening does not wait for a pipe's writer.
struct ReadOnlyFile {
  explicit ReadOnlyFile(const Path& path)
      : descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {}
  ReadOnlyFile(const ReadOnlyFile&) = delete;
  ReadOnlyFile& operator=(const ReadOnlyFile&) = delete;
  ~ReadOnlyFile() {
    if (descriptor >= 0) close(descriptor);
  }

  int descriptor;
};

}  // namespace oarlock
