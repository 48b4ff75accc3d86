#pragma once

// Turns a table's rows into records. Delimited text, Parquet and rows in memory all come through
// here as text, so that one value gives one result wherever it is from.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "worker/data/cell.h"
#include "worker/data/columns.h"
#include "worker/data/field_reader.h"
#include "worker/data/lists.h"
#include "worker/data/record.h"
#include "worker/data/record_reader.h"

namespace oarlock {

// Thread-safe. What it is given must outlive it.
class TableEncoder {
 public:
  // Each thread's own.
  struct Scratch {
    TextList items;
    TextList weight_items;
    std::string spelling;
    std::vector<Id> ids;
    std::vector<float> weights;
  };

  // For rows without labels.
  TableEncoder(const DataOptions& options, const Schema& schema, const FileColumns& columns);
  TableEncoder(const CacheRequest& request, const Schema& schema, const FileColumns& columns);

  const RecordLayout& layout() const { return layout_; }
  // `cells` has one for each column of the file. Throws BadField.
  void add(std::span<const Cell> cells, uint64_t line, Scratch& scratch, RecordBlock& block) const;
  // The cells that are read, by name.
  Row to_row(std::span<const Cell> cells) const;

 private:
  struct Dense {
    FieldReader field;
    Transform transform;
  };
  struct Sparse {
    FieldReader field;
    size_t index;  // In the schema.
    SparseColumn kind;
    std::optional<FieldReader> weights;
  };

  float label(const Cell& cell, uint64_t line, LabelNotes& notes) const;
  float sample_weight(const Cell& cell) const;
  char* add_numbers(std::span<const Cell> cells, char* out) const;
  std::span<const Cell> items_of(const Cell& cell, const FieldReader& field, const Sparse& column,
                                 TextList& list) const;
  void gather_list(std::span<const Cell> cells, const Sparse& column, IdNotes* notes,
                   Scratch& scratch) const;
  void add_list(const Sparse& column, Scratch& scratch, RecordBlock& block) const;
  void look_for_lists(std::span<const Cell> cells, RecordBlock& block) const;

  const DataOptions& options_;
  const Schema& schema_;
  const FileColumns& columns_;
  RecordLayout layout_;
  bool takes_notes_ = false;  // Of the ids of training rows.
  std::optional<LabelParser> labels_;
  std::optional<FieldReader> label_;
  std::optional<FieldReader> weight_;
  std::vector<Dense> dense_;
  std::vector<FieldReader> bucketed_;
  std::vector<Sparse> singles_;
  std::vector<Sparse> lists_;
};

}  // namespace oarlock
