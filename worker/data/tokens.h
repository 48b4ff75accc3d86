#pragma once

// Cutting UTF-8 text into tokens, and giving those ids.

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "common/core/limits.h"
#include "worker/data/options.h"

namespace oarlock {

// Takes the first token off `text`, which is UTF-8. Empty if there is none left.
std::string_view take_token(std::string_view& text, TokenUnit unit);

// Counts the tokens of the training text, to choose a vocabulary. It lives within one `read_text`
// call. For one thread at a time.
class TokenCounts {
 public:
  explicit TokenCounts(size_t most_tokens = limits::kDistinctTokens,
                       size_t most_bytes = limits::kDistinctTokenBytes)
      : most_tokens_(most_tokens), most_bytes_(most_bytes) {}

  // Throws InputError, naming `file`, if the different tokens become too many or too long.
  void add(std::string_view token, std::string_view file);
  // At most `size` tokens, the most frequent first; ties are in the order of their bytes.
  std::vector<std::string> most_frequent(size_t size) const;

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::unordered_map<std::string, uint64_t, Hash, std::equal_to<>> counts_;
  std::array<uint64_t*, 256> byte_counts_{};  // A short cut to the tokens of one byte.
  size_t bytes_ = 0;
  size_t most_tokens_;
  size_t most_bytes_;
};

// Looks tokens up in a vocabulary. Token i has the id i + 1, and any other token 0. The text reader
// and RowReader each make their own. Thread-safe.
class TokenIds {
 public:
  // `vocabulary` must outlive this object.
  explicit TokenIds(const std::vector<std::string>& vocabulary);

  uint32_t find(std::string_view token) const;

 private:
  std::array<uint32_t, 256> byte_ids_{};
  std::unordered_map<std::string_view, uint32_t> longer_ids_;
};

}  // namespace oarlock
