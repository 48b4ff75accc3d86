#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace oarlock {

// Tells whether the texts of a column of single ids are mostly lists. Names, addresses, URLs, user
// agents, coordinates and telephone numbers have separators too, and must not count. It keeps an
// even sample of what it is given, which depends only on the texts and their order. Each IdNotes
// holds one. Not thread-safe.
class ListSigns {
 public:
  void add(std::string_view text);
  void add(const ListSigns& later);
  // The `split` that most texts call for. Empty if there is none.
  std::string_view split() const;

 private:
  std::vector<std::string> sample_;
  uint64_t seen_ = 0;
  uint64_t stride_ = 1;  // One text in this many is kept.
};

}  // namespace oarlock
