#pragma once

// Turns a table's rows into records. Delimited text, Parquet and rows in memory all come through
// here as text, so that one value gives one result wherever it is from.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "worker/data/columns.h"
#include "worker/data/record.h"
#include "worker/data/record_reader.h"

namespace oarlock {

// One field. It owns nothing.
struct Cell {
  // kRounded is a float so large that its neighbours are more than 1 away.
  enum class Kind : uint8_t { kText, kRounded, kNull, kList };

  std::string_view text;
  Kind kind = Kind::kText;
  size_t size = 0;  // Of a list.
  const Cell* items = nullptr;
  const float* weights = nullptr;  // Optional, one for each item.
};

// A whole number is its digits, NaN is null, and any other float the shortest text that gives it.
// For int64_t, uint64_t, float and double.
using Digits = std::array<char, 32>;
template <typename Number>
Cell number_cell(Number number, Digits& digits);

// Thread-safe. What it is given must outlive it.
class TableEncoder {
 public:
  // Each thread's own.
  struct Scratch {
    std::vector<Cell> items;
    std::vector<Cell> weight_items;
    std::vector<Id> ids;
    std::vector<float> weights;
  };

  // `labels` is needed if `columns` has a label.
  TableEncoder(const DataOptions& options, const Schema& schema, const FileColumns& columns,
               const LabelParser* labels);

  const RecordLayout& layout() const { return layout_; }
  // `cells` has one for each column of the file. Throws BadField.
  void add(std::span<const Cell> cells, uint64_t line, Scratch& scratch, RecordBlock& block) const;
  // The cells that are read, by name.
  Row to_row(std::span<const Cell> cells) const;

 private:
  bool is_absent(const Cell& cell) const;
  float label(const Cell& cell, uint64_t line, LabelNotes& notes) const;
  // NaN if it is missing.
  double number(const Cell& cell, size_t column) const;
  float sample_weight(const Cell& cell, size_t column) const;
  void gather_list(std::span<const Cell> cells, size_t index, Scratch& scratch) const;
  void add_list(std::span<const Cell> cells, size_t index, Scratch& scratch,
                RecordBlock& block) const;

  const DataOptions& options_;
  const Schema& schema_;
  const FileColumns& columns_;
  const LabelParser* labels_;
  RecordLayout layout_;
  std::vector<Transform> transforms_;
  std::vector<size_t> singles_;  // These two are columns of the file,
  std::vector<size_t> bucketed_;
  std::vector<size_t> lists_;         // and this indexes the schema's sparse ones,
  std::vector<SparseColumn> sparse_;  // which are here.
};

}  // namespace oarlock
