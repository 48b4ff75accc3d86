#pragma once

// Checked reading of JSON that comes from files. Each function throws with a reason, to which the
// caller adds the file.

#include <algorithm>
#include <climits>
#include <nlohmann/json.hpp>
#include <string_view>
#include <vector>

#include "common/core/error.h"
#include "common/core/json_fwd.h"

namespace oarlock {

// Refuses deep nesting. The library copies, compares and prints by recursion, so a deep value would
// overflow the stack.
inline Json parse_json(std::string_view text) {
  constexpr int kDeepest = 64;  // Far more than any of our formats has.
  int depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size() && depth >= 0; ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    if (c == '"') quoted = !quoted;
    if (!quoted) depth += (c == '[' || c == '{') - (c == ']' || c == '}');
    if (depth > kDeepest) throw InputError("its JSON is nested more than {} deep", kDeepest);
  }
  return Json::parse(text);
}

// The error's message, without the code that the library puts before its own.
inline std::string reason_of(const std::exception& error) {
  const std::string text = error.what();
  return text.starts_with("[json.") ? text.substr(text.find("] ") + 2) : text;
}

// Refuses any other value, because the library's own conversion would turn -1, 0.5 or 1e300 into a
// size without complaint.
inline uint64_t whole_number(const Json& json) {
  if (json.is_number_unsigned()) return json.get<uint64_t>();
  throw InputError("expected a whole number from 0, not {}",
                   json.is_number() ? json.dump() : json.type_name());
}

inline std::vector<size_t> whole_numbers(const Json& json) {
  if (!json.is_array()) throw InputError("expected a list of sizes, not {}", json.type_name());
  std::vector<size_t> numbers(json.size());
  std::transform(json.begin(), json.end(), numbers.begin(), whole_number);
  return numbers;
}

// The member "version", for `require_version`.
inline int version_of(const Json& json) {
  return static_cast<int>(std::min<uint64_t>(whole_number(json.at("version")), INT_MAX));
}

}  // namespace oarlock
