#pragma once

// Lists that are written as text.

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "worker/data/cell.h"

namespace oarlock {

// Splits one text at a time into `items`, which point into that text or into this object. It is
// scratch space, so each thread has its own.
class TextList {
 public:
  // Sets `items` to the texts between the `split`s, trimmed of blanks, without the empty ones.
  void cut(std::string_view text, std::string_view split);
  // Reads a list, a tuple or a set, as Python, NumPy and DuckDB print one. False if `text` is none.
  // `split` is the column's, if it has one. Throws BadField for a list that cannot be read whole.
  bool read_brackets(std::string_view text, std::string_view split, size_t column);

  std::vector<Cell> items;

 private:
  std::string_view take_quoted(std::string_view& rest);
  bool add_bare(std::string_view text, bool words, size_t column);

  std::deque<std::string> unescaped_;
};

}  // namespace oarlock
