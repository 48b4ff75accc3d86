#include "worker/data/field_reader.h"

#include <fmt/core.h>

#include <cmath>
#include <limits>

#include "common/core/text.h"
#include "worker/data/numbers.h"

namespace oarlock {

FieldReader::FieldReader(const DataOptions& options, const Schema& schema, const std::string& name,
                         size_t column)
    : name_(name),
      column_(column),
      type_(schema.reading(name).type),
      padded_length_(type_ == FieldType::kAuto ? schema.reading(name).padded_length : 0),
      shortest_(schema.reading(name).shortest),
      respells_(schema.rules != ReadingRules::kVerbatim || type_ == FieldType::kNumber),
      always_checks_(type_ == FieldType::kNumber || padded_length_ > 0),
      own_marks_(schema.reading(name).missing.has_value()),
      takes_all_(options.dense.empty() && options.sparse.empty()) {
  std::string buffer;
  for (const std::string& mark : schema.reading(name).missing.value_or(options.missing)) {
    marks_.push_back(mark);
    if (!respells_) continue;
    marks_.emplace_back(standard_cell({mark}, type_, buffer).text);
    const std::optional<double> number = parse_number(mark);
    if (number && std::isfinite(*number)) mark_numbers_.push_back(*number);
  }
  // Writers leave a null's field empty, so a list that omitted it would give a null two meanings.
  if (schema.rules != ReadingRules::kVerbatim && !marks_.empty()) marks_.emplace_back();
  std::ranges::sort(marks_);
  std::ranges::sort(mark_numbers_);
  for (const std::string& mark : marks_) {
    empty_is_missing_ |= mark.empty();
    if (!mark.empty()) first_bytes_.set(static_cast<unsigned char>(mark[0]));
  }
}

bool FieldReader::find_mark(std::string_view text) const {
  return std::binary_search(marks_.begin(), marks_.end(), text);
}

void FieldReader::refuse_list() const {
  throw BadField{column_, "it is a list, but the model takes one value here"};
}

bool FieldReader::is_missing(const Cell& cell) const {
  if (is_absent(cell)) return true;
  if (!respells_ || cell.kind == Cell::Kind::kList || !may_respell(cell.text)) return false;
  std::string buffer;
  const Cell standard = standard_cell(cell, type_, buffer);
  return (standard.kind == Cell::Kind::kNull && !own_marks_) || is_listed(standard.text);
}

bool FieldReader::is_missing_number(const Cell& cell) const {
  return is_missing(cell) || (respells_ && !own_marks_ && is_missing_word(trim_blanks(cell.text)));
}

double FieldReader::number(const Cell& cell) const {
  constexpr double kNone = std::numeric_limits<double>::quiet_NaN();
  if (is_absent(cell)) return kNone;
  const std::optional<double> value = parse_number(cell.text);
  if (!value || !std::isfinite(*value)) {
    return is_missing_number(cell) ? kNone : unusual_number(cell);
  }
  const bool marked = !mark_numbers_.empty() && std::ranges::binary_search(mark_numbers_, *value);
  return marked ? kNone : *value;
}

double FieldReader::unusual_number(const Cell& cell) const {
  if (cell.kind == Cell::Kind::kList) refuse_list();
  if (const auto value = respells_ ? parse_quantity(trim_blanks(cell.text)) : std::nullopt) {
    return *value;
  }
  std::string what = quote(cell.text) + " is not a finite number";
  if (!parse_number(cell.text)) {
    what = not_a_number(cell.text);
    if (takes_all_)
      what += "; list columns of text in data.sparse, and those of numbers in data.dense";
  }
  const std::string key = own_marks_ ? fmt::format("columns.{}.missing", name_) : "missing";
  throw BadField{column_, what + "; if it marks a missing value, list it in data." + key};
}

void FieldReader::note(std::string_view text, IdNotes& notes) const {
  if (type_ != FieldType::kAuto) return;
  notes.padded_length = std::max(notes.padded_length, padded_number_length(text));
}

bool FieldReader::checked_id(const Cell& cell, IdNotes* notes, std::string& buffer, Id& out) const {
  using Kind = Cell::Kind;
  if (cell.kind == Kind::kList) refuse_list();
  if (is_absent(cell)) return false;
  const Cell value = respells_ ? standard_cell(cell, type_, buffer) : cell;
  if ((value.kind == Kind::kNull && !own_marks_) || is_listed(value.text)) return false;
  if (value.kind == Kind::kRounded) {
    throw BadField{column_,
                   fmt::format("the float {} is too large to be an exact id; store the column as "
                               "integers (in pandas, Int64), or as text with data.columns.{}.type "
                               "= \"text\"",
                               value.text, name_)};
  }
  if (type_ == FieldType::kNumber && !parse_number(value.text)) {
    if (is_missing_number(cell)) return false;
    throw BadField{column_,
                   fmt::format("{}; see data.columns.{}.type", not_a_number(cell.text), name_)};
  }
  const bool lost_its_text =
      value.kind == Kind::kNumber || (value.text.size() < shortest_ && parse_number(value.text));
  if (lost_its_text && value.text.size() < padded_length_) {
    throw BadField{
        column_,
        fmt::format("the training text had ids such as 007 or 1.10 here, so it is not "
                    "known which id the number {} is; give the ids as they were written, or train "
                    "with data.columns.{}.type = \"number\"",
                    value.text, name_)};
  }
  if (notes != nullptr && value.kind == Kind::kText) note(value.text, *notes);
  if (notes != nullptr) notes->shortest = std::min(notes->shortest, value.text.size());
  out = hash_text(value.text);
  return true;
}

}  // namespace oarlock
