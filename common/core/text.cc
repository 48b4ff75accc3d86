#include "common/core/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <numeric>
#include <vector>

namespace oarlock {
namespace {

constexpr size_t kLongestQuote = 60;

// The edits between two words, blind to letter case. Swapping two neighbours is one edit.
size_t distance(std::string_view a, std::string_view b) {
  const auto same = [&](size_t i, size_t j) {
    return std::tolower(static_cast<unsigned char>(a[i - 1])) ==
           std::tolower(static_cast<unsigned char>(b[j - 1]));
  };
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> above = row;
  std::vector<size_t> two_above = row;
  for (size_t i = 1; i <= a.size(); ++i) {
    two_above.swap(above);
    above.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (same(i, j) ? 0 : 1)});
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j))
        row[j] = std::min(row[j], two_above[j - 2] + 1);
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
    const std::string_view other = std::string_view(candidate).substr(0, kLongestQuote);
    const size_t edits = distance(word, other);
    // Any two short names are a few edits apart, so most of the longer one must be left standing.
    if (edits < least && 2 * edits < std::max(word.size(), other.size())) {
      least = edits;
      nearest = &candidate;
    }
  }
  return nearest == nullptr ? "" : fmt::format("; did you mean {}?", quote(*nearest));
}

std::string unescape_percents(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    unsigned char byte = 0;
    const char* digits = text.data() + i + 1;
    const bool escape = text[i] == '%' && i + 2 < text.size() &&
                        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    plain += escape ? static_cast<char>(byte) : text[i];
    if (escape) i += 2;
  }
  return plain;
}

}  // namespace oarlock
