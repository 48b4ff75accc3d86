#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace oarlock {

enum class DataFormat { kCsv, kLibsvm, kIdx, kText };
enum class TokenUnit { kCharacters, kWords };
enum class Transform { kNone, kLog1p, kStandardize, kRange };
enum class LabelKind { kNumber, kBinary, kClass };

// A column's position from 0; or its name, a position as text, or an inclusive range ("1-13").
using ColumnSpec = std::variant<size_t, std::string>;

// How to read input files. docs/data.md gives the meaning of each setting.
struct DataOptions {
  DataFormat format = DataFormat::kCsv;

  // Delimited text only.
  bool header = true;
  std::optional<char> delimiter;  // ' ' means runs of blanks. Unset: found from the file.
  std::string comment;            // Lines that start with this are skipped.
  std::vector<std::string> missing = {"", "?"};
  std::optional<ColumnSpec> label;
  std::vector<ColumnSpec> dense;
  std::vector<ColumnSpec> sparse;

  // Text only. With `label` set, each line is a label and a sequence. Without, the text is cut into
  // windows, and each token's label is the next token.
  TokenUnit tokens = TokenUnit::kCharacters;
  size_t window = 64;
  size_t vocabulary = 50'000;  // The most tokens that get an id of their own.

  LabelKind label_kind = LabelKind::kNumber;
  std::vector<std::string> positive;  // kBinary: the labels that mean 1. Empty: 0/1 or -1/+1.
  size_t classes = 0;                 // kClass. 0: one more than the largest training label.

  double scale = 1;  // Multiplies values before the transform.
  Transform transform = Transform::kNone;
};

}  // namespace oarlock
