#pragma once

#include <atomic>
#include <future>

#include "common/core/buffer.h"
#include "common/core/storage/storage.h"

namespace oarlock {

// One version of a file in an object store. If the file is replaced, reads throw InputError, and
// never mix the two. A FileReader, a MappedFile or a data Source owns it. For one thread at a time.
class RemoteFile {
 public:
  // Throws InputError if there is no such file.
  explicit RemoteFile(Path path);
  ~RemoteFile() { stop_reading_ahead(); }
  RemoteFile(const RemoteFile&) = delete;
  RemoteFile& operator=(const RemoteFile&) = delete;

  uint64_t size() const { return info_.bytes; }
  // Gives fewer than `size` bytes only at the end. Reads in order are fetched ahead.
  size_t read_at(uint64_t offset, void* out, size_t size);
  // Copies these ascending ranges to the same places in `copy`.
  void download(std::span<const Range> ranges, const TemporaryFile& copy) const;

 private:
  struct Window {
    uint64_t end() const { return first + bytes.size(); }

    uint64_t first = 0;
    Buffer<char> bytes;
  };

  Window fetch(uint64_t first, size_t size) const;
  void move_window(uint64_t offset);
  void stop_reading_ahead();

  Path path_;
  FileInfo info_;
  Window window_;
  std::atomic<bool> cancelled_{false};
  std::future<Window> next_;  // If valid, the window after `window_`.
};

}  // namespace oarlock
