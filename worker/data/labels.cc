#include "worker/data/labels.h"

#include <fmt/core.h>

#include <algorithm>
#include <clocale>
#include <cmath>
#include <cwctype>

#include "common/core/limits.h"
#include "common/core/text.h"
#include "worker/data/encoding.h"
#include "worker/data/numbers.h"
#include "worker/data/spelling.h"

namespace oarlock {

namespace {

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; });
}

std::u32string in_lower_case(std::string_view utf8) {
  static auto* const kUnicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  std::u32string text = Path(std::u8string(utf8.begin(), utf8.end())).u32string();
  for (char32_t& c : text) c = kUnicode != nullptr ? towlower_l(c, kUnicode) : c;
  return text;
}

// Whether two labels are the same but for letter case, and points or quotes at their ends.
bool nearly_same(std::string_view one, std::string_view other) {
  const auto core = [](std::string_view text) {
    while (text.starts_with('\'')) text.remove_prefix(1);
    while (text.ends_with('.') || text.ends_with('\'')) text.remove_suffix(1);
    return text;
  };
  if (!is_ascii(other) && utf8_length(one) == one.size())
    return in_lower_case(core(one)) == in_lower_case(core(other));
  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c + ('a' - 'A') : c; };
  return std::ranges::equal(core(one), core(other), {}, lower, lower);
}

}  // namespace

void LabelNotes::add_other(std::string_view label) {
  if (other.empty()) other = label;
  several_others |= !label.empty() && label != other;
}

void LabelNotes::add(const LabelNotes& later) {
  largest = std::max(largest, later.largest);
  add_other(later.other);
  several_others |= later.several_others;
  if (zero_line == 0) zero_line = later.zero_line;
  if (minus_one_line == 0) minus_one_line = later.minus_one_line;
}

uint64_t LabelNotes::mixed_line() const {
  return zero_line == 0 || minus_one_line == 0 ? 0 : std::max(zero_line, minus_one_line);
}

LabelParser::LabelParser(const CacheRequest& request, const ColumnReading& reading)
    : kind_(request.options.label_kind),
      respells_(request.rules() != ReadingRules::kVerbatim && reading.type != FieldType::kText),
      knows_missing_words_(request.rules() != ReadingRules::kVerbatim && !reading.missing),
      positive_(request.options.positive),
      classes_(request.schema != nullptr ? request.schema->classes : request.options.classes) {
  std::string buffer;
  for (std::string& text : positive_) {
    if (respells_) text = std::string(standard_cell({text}, FieldType::kAuto, buffer).text);
    if (const auto number = parse_number(text)) positive_numbers_.push_back(*number);
  }
}

bool LabelParser::is_positive(std::string_view text) const {
  if (std::count(positive_.begin(), positive_.end(), text) > 0) return true;
  if (positive_numbers_.empty()) return false;
  const auto number = parse_number(text);
  return number && std::count(positive_numbers_.begin(), positive_numbers_.end(), *number) > 0;
}

void LabelParser::check_negative(std::string_view text, size_t column) const {
  if (knows_missing_words_ && is_missing_word(text)) {
    throw BadField{column, fmt::format("the label is missing; if {} is a label, set the column's "
                                       "own missing, as in data.columns.NAME.missing = [\"\"]",
                                       quote(text))};
  }
  for (size_t i = 0; respells_ && i < positive_.size(); ++i) {
    if (!nearly_same(text, positive_[i])) continue;
    throw BadField{column,
                   fmt::format("the label {} differs from {} in data.positive only by case or "
                               "punctuation; list it there too or, if it means 0, set the column's "
                               "type = \"text\"",
                               quote(text), quote(positive_[i]))};
  }
}

float LabelParser::parse(std::string_view text, size_t column, uint64_t line,
                         LabelNotes& notes) const {
  if (kind_ == LabelKind::kBinary && !positive_.empty()) {
    std::string buffer;
    if (respells_ && may_respell(text)) text = standard_cell({text}, FieldType::kAuto, buffer).text;
    if (is_positive(text)) return notes.largest = 1;
    check_negative(text, column);
    notes.add_other(text);
    return 0;
  }

  std::optional<double> number = parse_number(text);
  if (!number && respells_) number = parse_quantity(trim_blanks(text));
  if (!number && knows_missing_words_ && is_missing_word(text)) {
    throw BadField{column, "the label is missing"};
  }
  if (kind_ == LabelKind::kBinary) {
    if (number == 1.0) return notes.largest = 1;
    if (number != 0.0 && number != -1.0) {
      throw BadField{column, fmt::format("the label {} is not 0, 1 or -1; list the labels that "
                                         "mean 1 in data.positive",
                                         quote(text))};
    }
    uint64_t& first = number == 0.0 ? notes.zero_line : notes.minus_one_line;
    if (first == 0) first = line;
    return 0;
  }

  if (!number) throw BadField{column, "the label " + not_a_number(text)};
  if (kind_ == LabelKind::kClass) {
    const size_t bound = classes_ != 0 ? classes_ : limits::kClasses;
    if (!(*number >= 0 && *number < static_cast<double>(bound) && *number == std::floor(*number))) {
      throw BadField{column, fmt::format("the label {} is not a class: a whole number from 0 to {}",
                                         quote(text), bound - 1)};
    }
  }
  const float label = to_float32(*number, column);
  notes.largest = std::max(notes.largest, label);
  return label;
}

}  // namespace oarlock
