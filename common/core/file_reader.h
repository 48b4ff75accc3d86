#pragma once

#include <cstddef>
#include <cstdint>

#include "common/core/read_only_file.h"

namespace oarlock {

// An open file that is read by position. Unlike a MappedFile it takes no address space, and a file
// that is truncated meanwhile gives an error instead of a signal. Thread-safe.
class FileReader {
 public:
  // Throws InputError if the file cannot be opened.
  explicit FileReader(Path path);

  uint64_t size() const { return size_; }  // The file's size when it was opened.

  // Throws Error unless all `size` bytes can be read.
  void read_at(uint64_t offset, void* data, size_t size) const;

 private:
  Path path_;
  ReadOnlyFile file_;
  uint64_t size_ = 0;
};

}  // namespace oarlock
