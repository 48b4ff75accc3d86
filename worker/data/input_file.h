#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "common/core/file.h"
#include "common/core/read_only_file.h"

namespace oarlock {

// The bytes of a file from start to end, unpacked if it is gzip. Every byte of a gzip file must
// belong to a sound member, or be a zero between or after them. Throws InputError. A TextFile or
// the IDX reader owns it. For one thread at a time.
class InputFile {
 public:
  explicit InputFile(const Path& path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  const std::string& name() const { return name_; }
  // Gives fewer than `size` bytes only at the end. `size` is below 2 GiB.
  size_t read(void* out, size_t size);
  // How much of the file on disk has been used.
  uint64_t position() const { return position_; }

 private:
  struct Gzip;

  size_t read_stored(void* out, size_t size);
  size_t unpack(void* out, size_t size);

  std::string name_;
  ReadOnlyFile file_;
  uint64_t position_ = 0;
  std::unique_ptr<Gzip> gzip_;  // Null for a plain file.
};

// Damaged gzip data can unpack to nonsense long before its checksum is reached. Call this before
// blaming a row: it throws if the file is damaged. It looks at 64 MiB at most, to fail quickly.
void check_gzip(const Path& path);

}  // namespace oarlock
