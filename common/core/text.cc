#include "common/core/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <vector>

namespace oarlock {
namespace {

constexpr size_t kLongestQuote = 60;

// Levenshtein distance, blind to letter case.
size_t distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const bool same = std::tolower(letter) == std::tolower(static_cast<unsigned char>(b[j - 1]));
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (same ? 0 : 1)});
      diagonal = row[j];
      row[j] = best;
    }
  }
  return row.back();
}

}  // namespace

std::string quote(std::string_view text) {
  return fmt::format("{:?}{}", text.substr(0, kLongestQuote),
                     text.size() > kLongestQuote ? "..." : "");
}

std::string counted(size_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string first_few(std::vector<std::string> items, const char* separator) {
  constexpr size_t kMostNamed = 8;
  if (items.size() > kMostNamed) {
    items[kMostNamed] = fmt::format("and {} more", items.size() - kMostNamed);
    items.resize(kMostNamed + 1);
  }
  return fmt::format("{}", fmt::join(items, separator));
}

std::string suggestion(std::string_view word, std::span<const std::string> candidates) {
  word = word.substr(0, kLongestQuote);
  const std::string* nearest = nullptr;
  size_t least = std::max<size_t>(3, word.size() / 2 + 1);
  for (const std::string& candidate : candidates) {
    const size_t edits = distance(word, std::string_view(candidate).substr(0, kLongestQuote));
    if (edits < least) {
      least = edits;
      nearest = &candidate;
    }
  }
  return nearest == nullptr ? "" : fmt::format("; did you mean {}?", quote(*nearest));
}

}  // namespace oarlock
