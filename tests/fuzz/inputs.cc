#include <algorithm>
#include <array>
#include <stdexcept>

#include "tests/fuzz/targets.h"

namespace oarlock::fuzz {
namespace {

constexpr std::string_view kMark = "\n~cut~\n";
constexpr std::string_view kDigits = "0123456789";

constexpr std::array kEdgeValues = {"-1",
                                    "0.5",
                                    "1e-45",
                                    "3e38",
                                    "-3e38",
                                    "1e300",
                                    "65536",
                                    "1048576",
                                    "2147483648",
                                    "4294967297",
                                    "9223372036854775808",
                                    "18446744073709551615",
                                    "18446744073709551616",
                                    "nan",
                                    "null",
                                    "true",
                                    "\"\"",
                                    "[]",
                                    "{}"};

struct Span {
  size_t first = 0;
  size_t size = 0;
};

// The first number at or after `from`. Empty if there is none.
Span number_at(std::string_view text, size_t from) {
  const size_t first = std::min(text.size(), text.find_first_of(kDigits, from));
  return {first, std::min(text.size(), text.find_first_not_of("0123456789.", first)) - first};
}

// Likewise, the first quoted text that is a value and not a key.
Span string_at(std::string_view text, size_t from) {
  const size_t colon = text.find(":\"", from);
  const size_t end = colon == text.npos ? colon : text.find('"', colon + 2);
  return end == text.npos ? Span() : Span{colon + 1, end - colon};
}

}  // namespace

std::string join(std::span<const std::string> chunks) {
  std::string input;
  for (size_t i = 0; i < chunks.size(); ++i) input.append(i > 0 ? kMark : "").append(chunks[i]);
  return input;
}

std::vector<std::string> split(std::string_view input) {
  std::vector<std::string> chunks;
  for (size_t end = 0; (end = input.find(kMark)) != input.npos;) {
    chunks.emplace_back(input.substr(0, end));
    input.remove_prefix(end + kMark.size());
  }
  chunks.emplace_back(input);
  return chunks;
}

void mutate(std::string& input, std::mt19937& random) {
  if (input.empty()) return;
  const auto place = [&] { return random() % input.size(); };
  const auto put = [&](Span span, const std::string& text) {
    input.replace(span.first, span.size, text);
  };
  const size_t at = place();
  switch (random() % 8) {
    case 0:
      return put(number_at(input, at), kEdgeValues[random() % kEdgeValues.size()]);
    case 1:
      return put(number_at(input, at), std::to_string(random() % 4));
    case 2:
      return put(number_at(input, at), std::to_string(random() % 32));
    case 3: {
      const Span other = string_at(input, place());
      return put(string_at(input, at), input.substr(other.first, other.size));
    }
    case 4: {
      const size_t depth = random() % 16 == 0 ? 30'000 : 1;
      return put(number_at(input, at), std::string(depth, '[') + "1" + std::string(depth, ']'));
    }
    case 5:
      return put({at, 1 + random() % 16}, "");
    case 6: {
      const size_t size = 1 + random() % 16;
      return put({at, 0}, input.substr(place(), size));
    }
    default:
      input[at] = static_cast<char>(random());
  }
}

void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

}  // namespace oarlock::fuzz
