#include "worker/data/tokens.h"

#include <algorithm>
#include <utility>

#include "common/core/error.h"

namespace oarlock {
namespace {

struct Character {
  char32_t code;
  size_t size;  // 0 if the bytes are not UTF-8.
};

// `text` is not empty.
Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const size_t size = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  if (lead < 0xc0 || lead > 0xf4 || text.size() < size) return {};
  char32_t code = lead & (0x7f >> size);
  for (const unsigned char byte : text.substr(1, size - 1)) {
    if ((byte & 0xc0) != 0x80) return {};
    code = code << 6 | (byte & 0x3f);
  }
  constexpr std::array<char32_t, 3> kLeast = {0x80, 0x800, 0x10000};
  if (code < kLeast[size - 2] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff)) return {};
  return {code, size};
}

// Unicode's White_Space property.
bool is_space(char32_t c) {
  if (c < 0x80) return c == ' ' || (c >= '\t' && c <= '\r');
  return c == 0x85 || c == 0xa0 || c == 0x1680 || (c >= 0x2000 && c <= 0x200a) || c == 0x2028 ||
         c == 0x2029 || c == 0x202f || c == 0x205f || c == 0x3000;
}

std::string_view take(std::string_view& text, size_t size) {
  const std::string_view front = text.substr(0, size);
  text.remove_prefix(size);
  return front;
}

// Takes the run of white space, or of anything else, off the front of `text`.
std::string_view take_run(std::string_view& text, bool spaces) {
  size_t size = 0;
  while (size < text.size()) {
    const Character next = first_character(text.substr(size));
    if (is_space(next.code) != spaces) break;
    size += next.size;
  }
  return take(text, size);
}

}  // namespace

size_t utf8_length(std::string_view text) {
  size_t length = 0;
  while (length < text.size()) {
    const size_t size = first_character(text.substr(length)).size;
    if (size == 0) break;
    length += size;
  }
  return length;
}

std::string_view take_token(std::string_view& text, TokenUnit unit) {
  if (unit == TokenUnit::kWords) {
    take_run(text, true);
    return take_run(text, false);
  }
  if (text.starts_with("\r\n")) text.remove_prefix(1);
  return take(text, text.empty() ? 0 : first_character(text).size);
}

void TokenCounts::add(std::string_view token, std::string_view file) {
  uint64_t*& byte_count = byte_counts_[static_cast<unsigned char>(token[0])];
  if (token.size() == 1 && byte_count != nullptr) {
    ++*byte_count;
    return;
  }
  auto entry = counts_.find(token);
  if (entry == counts_.end()) {
    bytes_ += token.size();
    if (counts_.size() == most_tokens_ || bytes_ > most_bytes_) {
      throw InputError(
          "{}: the training text passes the limit of {} different words, or of {} bytes in them; "
          "replace the rare ones, or set data.tokens = \"characters\"",
          file, most_tokens_, most_bytes_);
    }
    entry = counts_.emplace(token, 0).first;
    if (token.size() == 1) byte_count = &entry->second;
  }
  ++entry->second;
}

std::vector<std::string> TokenCounts::most_frequent(size_t size) const {
  std::vector<const decltype(counts_)::value_type*> entries;
  entries.reserve(counts_.size());
  for (const auto& entry : counts_) entries.push_back(&entry);
  size = std::min(size, entries.size());
  std::partial_sort(entries.begin(), entries.begin() + size, entries.end(), [](auto* a, auto* b) {
    return a->second != b->second ? a->second > b->second : a->first < b->first;
  });
  std::vector<std::string> tokens(size);
  for (size_t i = 0; i < size; ++i) tokens[i] = entries[i]->first;
  return tokens;
}

TokenIds::TokenIds(const std::vector<std::string>& vocabulary) {
  uint32_t id = 0;
  for (const std::string& token : vocabulary) {
    (token.size() == 1 ? byte_ids_[static_cast<unsigned char>(token[0])] : longer_ids_[token]) =
        ++id;
  }
}

uint32_t TokenIds::find(std::string_view token) const {
  if (token.size() == 1) return byte_ids_[static_cast<unsigned char>(token[0])];
  const auto entry = longer_ids_.find(token);
  return entry == longer_ids_.end() ? 0 : entry->second;
}

}  // namespace oarlock
