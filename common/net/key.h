#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "common/core/file.h"

namespace oarlock {

// The text of a file with a key or a token, as `kind` says. Throws InputError if it is short, or if
// anyone may read or replace it.
std::string read_secret(const Path& path, const char* kind);

// A run's secret. It is never used as it stands: each job and purpose derives one of its own.
class Key {
 public:
  using Secret = std::array<uint8_t, 32>;

  static Key random();
  // The key is the content of any file of 16 to 4,096 bytes, less trailing white space. Throws
  // InputError for another size, or if everyone on the host may read or write the file.
  static Key read(const Path& path);
  // A local file is one that only its owner can read.
  void write(const Path& path) const;

  Secret derive(uint64_t job, std::string_view purpose) const;

 private:
  explicit Key(std::string text) : text_(std::move(text)) {}

  std::string text_;
};

}  // namespace oarlock
