#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "common/core/read_only_file.h"

namespace oarlock {

class RemoteFile;

// Throws Error, naming the file as `name`, unless all `size` bytes can be read.
void read_fully(int descriptor, uint64_t offset, void* data, size_t size, const std::string& name);
// The same for writing.
void write_fully(int descriptor, uint64_t offset, const void* data, size_t size,
                 const std::string& name);

// An open file that is read by position. Unlike a MappedFile it takes no address space, and a file
// that is truncated meanwhile gives an error instead of a signal. Thread-safe for a local file.
class FileReader {
 public:
  // Throws InputError if the file cannot be opened.
  explicit FileReader(Path path);
  ~FileReader();
  FileReader(const FileReader&) = delete;
  FileReader& operator=(const FileReader&) = delete;

  uint64_t size() const { return size_; }  // The file's size when it was opened.

  // Throws Error unless all `size` bytes can be read.
  void read_at(uint64_t offset, void* data, size_t size) const;

 private:
  Path path_;
  std::optional<ReadOnlyFile> file_;  // Exactly one of these two is set.
  std::unique_ptr<RemoteFile> remote_;
  uint64_t size_ = 0;
};

}  // namespace oarlock
