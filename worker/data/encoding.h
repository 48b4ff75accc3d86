#pragma once

// Text encodings, by iconv.

#include <iconv.h>

#include <cstddef>
#include <string>
#include <string_view>

#include "common/core/buffer.h"

namespace oarlock {

// Converts a stream of text from one encoding to another.
class Transcoder {
 public:
  // Throws InputError if iconv does not know one of the names.
  Transcoder(const std::string& from, const char* to);
  ~Transcoder();
  Transcoder(const Transcoder&) = delete;
  Transcoder& operator=(const Transcoder&) = delete;

  // Takes whole characters off `bytes` and appends them to `out`. False if it stopped at invalid
  // bytes; what is left otherwise is the start of a character.
  bool convert(std::string_view& bytes, Buffer<char>& out);

 private:
  iconv_t state_;
};

// The length of the longest start of `text` that is UTF-8.
size_t utf8_length(std::string_view text);

}  // namespace oarlock
