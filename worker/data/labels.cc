#include "worker/data/labels.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "common/core/limits.h"
#include "common/core/text.h"
#include "worker/data/numbers.h"

namespace oarlock {

void LabelNotes::add(const LabelNotes& later) {
  largest = std::max(largest, later.largest);
  if (other.empty()) other = later.other;
  if (zero_line == 0) zero_line = later.zero_line;
  if (minus_one_line == 0) minus_one_line = later.minus_one_line;
}

uint64_t LabelNotes::mixed_line() const {
  return zero_line == 0 || minus_one_line == 0 ? 0 : std::max(zero_line, minus_one_line);
}

LabelParser::LabelParser(const CacheRequest& request)
    : kind_(request.options.label_kind),
      positive_(request.options.positive),
      classes_(request.schema != nullptr ? request.schema->classes : request.options.classes) {
  for (const std::string& text : positive_) {
    if (const auto number = parse_number(text)) positive_numbers_.push_back(*number);
  }
}

bool LabelParser::is_positive(std::string_view text) const {
  if (std::count(positive_.begin(), positive_.end(), text) > 0) return true;
  if (positive_numbers_.empty()) return false;
  const auto number = parse_number(text);
  return number && std::count(positive_numbers_.begin(), positive_numbers_.end(), *number) > 0;
}

float LabelParser::parse(std::string_view text, size_t column, uint64_t line,
                         LabelNotes& notes) const {
  if (kind_ == LabelKind::kBinary && !positive_.empty()) {
    if (is_positive(text)) return notes.largest = 1;
    if (notes.other.empty()) notes.other = text;
    return 0;
  }

  const auto number = parse_number(text);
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
