#include "worker/data/encoding.h"

#include <cerrno>
#include <cstdint>
#include <cstring>

#include "common/core/error.h"
#include "common/core/text.h"

namespace oarlock {
namespace {

// The end of the ASCII that starts at `at`.
size_t ascii_end(std::string_view text, size_t at) {
  constexpr uint64_t kHighBits = 0x8080808080808080;
  for (uint64_t words[4]; at + sizeof(words) <= text.size(); at += sizeof(words)) {
    std::memcpy(words, &text[at], sizeof(words));
    if (((words[0] | words[1] | words[2] | words[3]) & kHighBits) != 0) break;
  }
  for (uint64_t word = 0; at + sizeof(word) <= text.size(); at += sizeof(word)) {
    std::memcpy(&word, &text[at], sizeof(word));
    if ((word & kHighBits) != 0) break;
  }
  while (at < text.size() && (text[at] & 0x80) == 0) ++at;
  return at;
}

size_t decodable_length(std::string_view text) {
  // The target is UTF-32, because from UTF-8 to UTF-8 iconv passes numbers beyond the last code
  // point.
  thread_local Transcoder decoder("UTF-8", "UTF-32LE");
  Buffer<char> ignored;
  std::string_view rest = text;
  decoder.convert(rest, ignored);
  return text.size() - rest.size();
}

}  // namespace

Transcoder::Transcoder(const std::string& from, const char* to)
    : state_(iconv_open(to, from.c_str())) {
  if (reinterpret_cast<intptr_t>(state_) != -1) return;
  throw InputError("data.encoding: this system has no encoding {}; `iconv -l` lists those it has",
                   quote(from));
}

Transcoder::~Transcoder() { iconv_close(state_); }

bool Transcoder::convert(std::string_view& bytes, Buffer<char>& out) {
  while (!bytes.empty()) {
    char* from = const_cast<char*>(bytes.data());
    size_t left = bytes.size();
    size_t room = 4 * left + 16;
    out.resize(out.size() + room);
    char* to = out.end() - room;
    const int failure = iconv(state_, &from, &left, &to, &room) == SIZE_MAX ? errno : 0;
    out.resize(out.size() - room);
    bytes.remove_prefix(bytes.size() - left);
    if (failure != E2BIG) return failure != EILSEQ;
  }
  return true;
}

size_t utf8_length(std::string_view text) {
  // iconv takes longer over a byte than parsing does, so it is spared the ASCII.
  std::string others;
  for (size_t at = ascii_end(text, 0); at < text.size(); at = ascii_end(text, at)) {
    while (at < text.size() && (text[at] & 0x80) != 0) others += text[at++];
    others += ' ';
  }
  const bool sound = others.empty() || decodable_length(others) == others.size();
  return sound ? text.size() : decodable_length(text);
}

}  // namespace oarlock
