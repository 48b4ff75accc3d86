#pragma once

// What the first rows of delimited text show: its delimiter, its width and its header.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "worker/data/options.h"
#include "worker/data/text_file.h"

namespace oarlock {

// The columns of a table file. The Parquet reader fills one in too, with `lists` and `decimals`,
// and without `rows`.
struct TableHead {
  bool is_parquet() const { return !lists.empty(); }

  char delimiter = ',';
  size_t width = 0;                            // The fields that each row must have.
  uint64_t line = 0;                           // The header's line, or else the first row's.
  std::vector<std::string> header;             // Empty if there is none.
  std::vector<std::vector<std::string>> rows;  // The first few that have `width` fields.
  bool lacks_names = false;    // At least as many rows are wider than the header as fit it.
  std::vector<bool> lists;     // Whether each column's type is a list.
  std::vector<bool> decimals;  // Whether each column's type is a decimal with a fraction.
};

// What the job and the training files lead us to expect of a file.
struct ExpectedHead {
  std::vector<std::string> names;  // The names that a header is likely to have.
  bool empty_rows = false;         // A row counts even if all of its fields are empty.
  // For later files without a header: the training files' delimiter, and the widths that can be
  // read, the full one first.
  char delimiter = ',';
  std::vector<size_t> widths;
  size_t label = 0;  // The label's position in a row of the full width.
};

// Finds the delimiter, the width and the header, and leaves `file` at its first row.
TableHead read_head(TextFile& file, const DataOptions& options, const ExpectedHead& expected);

// `name` as columns are compared: in ASCII lower case.
std::string fold_case(std::string_view name);

// Where `names` has `name`, or else has it in another letter case. SIZE_MAX if nowhere.
size_t find_name(std::span<const std::string> names, std::string_view name);

// For messages: "commas", "tabs".
std::string delimiter_name(char delimiter);

}  // namespace oarlock
