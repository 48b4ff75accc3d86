#pragma once

// Users' text inside our messages.

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace oarlock {

// `text` in double quotes, with control characters and bytes that are not UTF-8 escaped, and cut
// short if it is long.
std::string quote(std::string_view text);

// Decodes each %XX, as URLs and the folders of partitions have them. Any other % stays.
std::string unescape_percents(std::string_view text);

std::string counted(size_t count, const char* noun);  // "1 step", "2 steps"

// Joins the first eight items, and says how many more there are.
std::string first_few(std::vector<std::string> items, const char* separator);

// `; did you mean "x"?` for the candidate nearest to `word`, or nothing if none is near.
std::string suggestion(std::string_view word, std::span<const std::string> candidates);

}  // namespace oarlock
