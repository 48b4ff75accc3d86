#pragma once

#include <algorithm>
#include <bitset>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "common/core/ids.h"
#include "worker/data/cell.h"
#include "worker/data/id_notes.h"
#include "worker/data/schema.h"
#include "worker/data/spelling.h"

namespace oarlock {

// What one column's single values mean: which are missing, and their numbers and ids. Methods throw
// BadField. A TableEncoder owns one for each column that it reads. Thread-safe.
class FieldReader {
 public:
  // `column` is the column's position in the file, and `name` its name in the schema.
  FieldReader(const DataOptions& options, const Schema& schema, const std::string& name,
              size_t column);

  size_t column() const { return column_; }
  // Whether a text in brackets is a printed list.
  bool reads_brackets() const { return respells_ && type_ != FieldType::kText; }

  // Whether the cell is null, or is listed as missing just as it is written.
  bool is_absent(const Cell& cell) const {
    if (cell.kind == Cell::Kind::kNull) return true;
    return cell.kind != Cell::Kind::kList && is_listed(cell.text);
  }
  // Whether the cell is absent, or is missing once it has its standard spelling.
  bool is_missing(const Cell& cell) const;
  // Whether the cell is missing, or is a word such as NA in a column with no `missing` of its own.
  bool is_missing_number(const Cell& cell) const;

  // The cell's number, or NaN if it is missing.
  double number(const Cell& cell) const;

  // Sets `out` to the cell's id, or returns false if the cell is missing. `notes` may be null, and
  // `buffer` is scratch space.
  bool id(const Cell& cell, IdNotes* notes, std::string& buffer, Id& out) const {
    const std::string_view text = cell.text;
    if (cell.kind > Cell::Kind::kNumber || always_checks_ || (respells_ && may_respell(text))) {
      return checked_id(cell, notes, buffer, out);
    }
    if (is_listed(text)) return false;
    if (notes != nullptr && text.size() < notes->shortest) notes->shortest = text.size();
    // Numbers such as 007 and 1e5 need a note, and `may_respell` does not catch them.
    if (notes != nullptr && text.size() > std::max<size_t>(notes->padded_length, 1) &&
        (text[0] == '0' || (text.size() <= 4 && (text[1] | ' ') == 'e'))) {
      note(text, *notes);
    }
    out = hash_text(text);
    return true;
  }

  [[noreturn]] void refuse_list() const;

 private:
  bool is_listed(std::string_view text) const {
    if (text.empty()) return empty_is_missing_;
    return first_bytes_[static_cast<unsigned char>(text[0])] && find_mark(text);
  }
  bool find_mark(std::string_view text) const;
  double unusual_number(const Cell& cell) const;
  bool checked_id(const Cell& cell, IdNotes* notes, std::string& buffer, Id& out) const;
  void note(std::string_view text, IdNotes& notes) const;

  std::string name_;
  size_t column_;
  FieldType type_;
  size_t padded_length_;
  size_t shortest_;
  bool respells_;
  bool always_checks_;
  bool own_marks_;  // The column's `missing` replaces all that is missing by default.
  bool takes_all_;  // The job names no dense and no sparse column.
  bool empty_is_missing_ = false;
  std::vector<std::string> marks_;  // The texts that mean a missing value, sorted.
  std::bitset<256> first_bytes_;    // The bytes that a mark starts with.
  // The marks that are numbers, sorted. -999 also matches -999.0.
  std::vector<double> mark_numbers_;
};

}  // namespace oarlock
