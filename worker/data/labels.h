#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "worker/data/dataset.h"

namespace oarlock {

// What the labels of some rows showed, for the checks that span rows.
struct LabelNotes {
  void add_other(std::string_view label);
  // Takes in the notes of later rows of the same file.
  void add(const LabelNotes& later);
  // The first line at which both 0 and -1 have been seen, or 0 if there is none.
  uint64_t mixed_line() const;

  float largest = 0;
  std::string other;  // The first label that `positive` does not list.
  bool several_others = false;
  uint64_t zero_line = 0;
  uint64_t minus_one_line = 0;
};

inline constexpr std::string_view kMixedLabels =
    "the labels mix 0 and -1; use 0/1 or -1/+1, or list those that mean 1 in data.positive";

// Turns labels into what a loss takes. Throws BadField. Lines count from 1. Each format's parser
// owns one. It never changes once built, so the pool's threads share it.
class LabelParser {
 public:
  explicit LabelParser(const CacheRequest& request, const ColumnReading& reading = {});

  float parse(std::string_view text, size_t column, uint64_t line, LabelNotes& notes) const;

 private:
  bool is_positive(std::string_view text) const;
  void check_negative(std::string_view text, size_t column) const;

  LabelKind kind_;
  bool respells_;
  bool knows_missing_words_;
  std::vector<std::string> positive_;
  std::vector<double> positive_numbers_;  // `positive_` as numbers, so "1" matches "+1" and "1.0".
  size_t classes_;                        // 0: not known yet.
};

}  // namespace oarlock
