#include "worker/data/tokens.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "common/core/error.h"

namespace oarlock {
namespace {

// The bytes in the first character of `text`, which is UTF-8 and not empty.
size_t character_size(std::string_view text) {
  return std::max(1, std::countl_one(static_cast<unsigned char>(text[0])));
}

// Whether `character` has Unicode's White_Space property.
bool is_space(std::string_view character) {
  if (character.size() == 1)
    return character == " " || (character[0] >= '\t' && character[0] <= '\r');
  constexpr std::array<std::string_view, 8> kOthers = {"\u0085", "\u00a0", "\u1680", "\u2028",
                                                       "\u2029", "\u202f", "\u205f", "\u3000"};
  return (character >= "\u2000" && character <= "\u200a") ||
         std::ranges::find(kOthers, character) != kOthers.end();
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
    const std::string_view next = text.substr(size, character_size(text.substr(size)));
    if (is_space(next) != spaces) break;
    size += next.size();
  }
  return take(text, size);
}

}  // namespace

std::string_view take_token(std::string_view& text, TokenUnit unit) {
  if (unit == TokenUnit::kWords) {
    take_run(text, true);
    return take_run(text, false);
  }
  if (text.starts_with("\r\n")) text.remove_prefix(1);
  return take(text, text.empty() ? 0 : character_size(text));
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
