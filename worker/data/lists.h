#pragma once

// Lists that are written as text.

#include <array>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "worker/data/cell.h"

namespace oarlock {

// The items of one text at a time. They point into that text, or into this object.
class TextList {
 public:
  // The chunks between the `split`s, without their blanks, and without the empty ones.
  void cut(std::string_view text, std::string_view split);
  // Reads a list in brackets, as Python, NumPy and DuckDB print one. False if `text` is none.
  // `split` is the column's, if it has one. Throws BadField for a list that cannot be read whole.
  bool read_brackets(std::string_view text, std::string_view split, size_t column);

  std::vector<Cell> items;

 private:
  std::string_view take_quoted(std::string_view& rest);
  bool add_bare(std::string_view text, bool words, size_t column);

  std::deque<std::string> unescaped_;
};

// Whether the texts of a column of single ids are mostly lists. Names, addresses, user agents,
// coordinates and telephone numbers have separators too, and must not count.
class ListSigns {
 public:
  void add(std::string_view text);
  void add(const ListSigns& other);
  // The `split` that most texts call for. Empty if there is none.
  std::string_view split() const;

 private:
  struct Separator {
    uint64_t lists = 0;
    bool sure = false;  // Some text had enough items to rule out a pair, such as "59.9,10.7".
  };
  static constexpr std::string_view kSeparators = "|;, ";

  uint64_t texts_ = 0;
  std::array<Separator, kSeparators.size()> separators_;
};

}  // namespace oarlock
