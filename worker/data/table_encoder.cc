#include "worker/data/table_encoder.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <type_traits>

#include "common/core/limits.h"
#include "common/core/text.h"

namespace oarlock {
namespace {

using Kind = Cell::Kind;

std::string_view trim(std::string_view text) {
  const auto blank = [](char c) { return c == ' ' || c == '\t'; };
  while (!text.empty() && blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && blank(text.back())) text.remove_suffix(1);
  return text;
}

// A list's own items, or the pieces of a text, which go in `pieces`.
std::span<const Cell> items_of(const Cell& cell, std::string_view split,
                               std::vector<Cell>& pieces) {
  if (cell.kind == Kind::kList) return {cell.items, cell.size};
  if (split.empty() || cell.kind != Kind::kText) return {&cell, 1};
  pieces.clear();
  for (size_t at = 0; at <= cell.text.size();) {
    const size_t end = std::min(cell.text.find(split, at), cell.text.size());
    const std::string_view piece = trim(cell.text.substr(at, end - at));
    if (!piece.empty()) pieces.push_back({piece});
    at = end + split.size();
  }
  return pieces;
}

[[noreturn]] void refuse_list(size_t column) {
  throw BadField{column, "it is a list, but the model takes one value here"};
}

Id id_of(const Cell& cell, size_t column) {
  if (cell.kind == Kind::kList) refuse_list(column);
  if (cell.kind == Kind::kRounded) {
    throw BadField{column, fmt::format("the float {} is too large to be an exact id; store the "
                                       "column as integers (in pandas, Int64) or as text",
                                       cell.text)};
  }
  return hash_text(cell.text);
}

float weight_of(std::string_view text, size_t column) {
  const auto value = parse_number(text);
  if (!value) throw BadField{column, "the weight " + not_a_number(text)};
  return to_float32(*value, column);
}

void add_kept(const Cell& cell, RecordBlock& block) {
  const size_t start = block.bytes.size();
  block.extend(sizeof(uint32_t));
  block.bytes.append(cell.text);
  for (size_t i = 0; i < cell.size; ++i) {
    if (i > 0) block.bytes.push_back('|');
    block.bytes.append(cell.items[i].text);
  }
  store(&block.bytes[start], static_cast<uint32_t>(block.bytes.size() - start - sizeof(uint32_t)));
}

}  // namespace

template <typename Number>
Cell number_cell(Number number, Digits& digits) {
  Kind kind = Kind::kText;
  if constexpr (std::is_floating_point_v<Number>) {
    constexpr auto kExact = static_cast<Number>(uint64_t{1} << std::numeric_limits<Number>::digits);
    if (std::isnan(number)) return {.kind = Kind::kNull};
    if (std::abs(number) >= kExact) {
      kind = Kind::kRounded;
    } else if (number == std::trunc(number)) {
      return number_cell(static_cast<int64_t>(number), digits);
    }
  }
  return {{digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr}, kind};
}

template Cell number_cell(int64_t, Digits&);
template Cell number_cell(uint64_t, Digits&);
template Cell number_cell(float, Digits&);
template Cell number_cell(double, Digits&);

TableEncoder::TableEncoder(const DataOptions& options, const Schema& schema,
                           const FileColumns& columns, const LabelParser* labels)
    : options_(options),
      schema_(schema),
      columns_(columns),
      labels_(labels),
      transforms_(schema.transforms) {
  transforms_.resize(columns.dense.size(), options.transform);
  for (size_t i = 0; i < columns.sparse.size(); ++i) {
    sparse_.push_back(schema.sparse_column(i));
    const IdStorage storage = id_storage(schema, i);
    if (storage == IdStorage::kSingle) {
      singles_.push_back(columns.sparse[i]);
    } else if (storage == IdStorage::kBucketed) {
      bucketed_.push_back(columns.sparse[i]);
    } else {
      lists_.push_back(i);
    }
  }
  layout_ = {.dense = static_cast<uint32_t>(columns.dense.size()),
             .weight = schema.sample_weights,
             .bucketed = static_cast<uint16_t>(bucketed_.size()),
             .singles = static_cast<uint32_t>(singles_.size()),
             .lists = static_cast<uint32_t>(lists_.size()),
             .kept = static_cast<uint32_t>(columns.kept.size())};
}

inline bool TableEncoder::is_absent(const Cell& cell) const {
  return cell.kind == Kind::kNull || (cell.kind != Kind::kList && is_missing(cell.text, options_));
}

float TableEncoder::label(const Cell& cell, uint64_t line, LabelNotes& notes) const {
  const size_t column = *columns_.label;
  if (cell.kind == Kind::kList) refuse_list(column);
  if (cell.text.empty() || is_absent(cell)) throw BadField{column, "the label is missing"};
  return labels_->parse(cell.text, column, line, notes);
}

double TableEncoder::number(const Cell& cell, size_t column) const {
  if (is_absent(cell)) return std::numeric_limits<double>::quiet_NaN();
  const auto value = parse_number(cell.text);
  if (value && std::isfinite(*value)) return *value;
  if (cell.kind == Kind::kList) refuse_list(column);
  std::string what = value ? quote(cell.text) + " is not a finite number" : not_a_number(cell.text);
  if (!value && options_.dense.empty() && options_.sparse.empty()) {
    what += "; list columns of text in data.sparse, and those of numbers in data.dense";
  }
  throw BadField{column, what + "; if it marks a missing value, list it in data.missing"};
}

float TableEncoder::sample_weight(const Cell& cell, size_t column) const {
  if (cell.kind == Kind::kList) refuse_list(column);
  if (cell.text.empty() || is_absent(cell)) throw BadField{column, "the weight is missing"};
  const float weight = weight_of(cell.text, column);
  if (weight < 0) throw BadField{column, fmt::format("the weight {} is negative", cell.text)};
  return weight;
}

void TableEncoder::gather_list(std::span<const Cell> cells, size_t index, Scratch& scratch) const {
  const IdSource& source = schema_.id_source(index);
  const size_t column = columns_.sparse[index];
  const Cell& cell = cells[column];
  if (is_absent(cell) && !sparse_[index].list) return;
  const std::span<const Cell> items =
      is_absent(cell) ? std::span<const Cell>() : items_of(cell, source.split, scratch.items);
  if (items.size() > 1 && !sparse_[index].list) refuse_list(column);
  if (cell.weights != nullptr && !sparse_[index].weighted) {
    throw BadField{column, "it has weights, but the model was trained without them here"};
  }

  const bool parallel = cell.weights == nullptr && columns_.id_weights[index];
  const size_t other = columns_.id_weights[index].value_or(0);
  std::span<const Cell> weights;
  if (parallel) {
    if (!is_absent(cells[other])) {
      weights = items_of(cells[other], source.split, scratch.weight_items);
    } else if (!sparse_[index].list) {
      return;  // As a missing dense value, it counts for nothing.
    }
    if (weights.size() != items.size()) {
      throw BadField{other, fmt::format("it has {} weights for the {} ids of {}", weights.size(),
                                        items.size(), columns_.describe(column))};
    }
  }
  for (size_t i = 0; i < items.size(); ++i) {
    Cell item = items[i];
    float weight = 1;
    if (is_absent(item) || (parallel && is_absent(weights[i]))) continue;
    if (cell.weights != nullptr) {
      weight = to_float32(cell.weights[i], column);
    } else if (parallel) {
      weight = weight_of(weights[i].text, other);
    } else if (const std::string& mark = source.weight_separator; !mark.empty()) {
      if (const size_t at = item.text.rfind(mark); at != item.text.npos) {
        weight = weight_of(item.text.substr(at + mark.size()), column);
        item.text = trim(item.text.substr(0, at));
        if (is_absent(item)) continue;
      }
    }
    scratch.ids.push_back(id_of(item, column));
    scratch.weights.push_back(weight);
  }
}

void TableEncoder::add_list(std::span<const Cell> cells, size_t index, Scratch& scratch,
                            RecordBlock& block) const {
  scratch.ids.clear();
  scratch.weights.clear();
  gather_list(cells, index, scratch);
  const size_t most = schema_.id_source(index).max_length;
  const size_t count = most > 0 ? std::min(most, scratch.ids.size()) : scratch.ids.size();
  if (count > limits::kListIds) {
    throw BadField{columns_.sparse[index],
                   fmt::format("the list passes the limit of {} ids", limits::kListIds)};
  }
  char* out = block.extend(sizeof(uint32_t) + count * sizeof(Id));
  out = store(out, static_cast<uint32_t>(count));
  for (const Id id : std::span(scratch.ids).last(count)) out = store(out, id);
  if (!sparse_[index].weighted) return;
  out = block.extend(count * sizeof(float));
  for (const float weight : std::span(scratch.weights).last(count)) out = store(out, weight);
}

void TableEncoder::add(std::span<const Cell> cells, uint64_t line, Scratch& scratch,
                       RecordBlock& block) const {
  constexpr float kMissing = std::numeric_limits<float>::quiet_NaN();
  LabelNotes notes;  // They count only if the whole row is sound.
  char* out = block.extend(layout_.lists_offset());
  out = store(out, columns_.label ? label(cells[*columns_.label], line, notes) : 0.0F);
  for (size_t i = 0; i < columns_.dense.size(); ++i) {
    const size_t column = columns_.dense[i];
    const double value = number(cells[column], column);
    out = store(out, std::isnan(value)
                         ? kMissing
                         : prepare_value(value, options_.scale, transforms_[i], column));
  }
  for (const size_t column : bucketed_) {
    const double value = number(cells[column], column);
    out = store(out, std::isnan(value) ? kMissing : to_float32(value, column));
  }
  if (layout_.weight != 0) {
    const std::optional<size_t> column = columns_.weight;
    out = store(out, column ? sample_weight(cells[*column], *column) : 1.0F);
  }
  for (const size_t column : singles_) {
    const bool there = !is_absent(cells[column]);
    out = store<uint8_t>(store<Id>(out, there ? id_of(cells[column], column) : 0), there);
  }
  for (const size_t index : lists_) add_list(cells, index, scratch, block);
  for (const size_t column : columns_.kept) add_kept(cells[column], block);
  block.end_record();
  block.labels.add(notes);
}

Row TableEncoder::to_row(std::span<const Cell> cells) const {
  Row row;
  const auto add = [&](const std::string& name, const Cell& cell) {
    Field& field = row[name];
    if (cell.kind == Kind::kList) {
      IdList& list = field.emplace<IdList>();
      for (const Cell& item : std::span(cell.items, cell.size)) {
        // A null stays in its place, for a parallel list of weights.
        const bool marked = item.kind == Kind::kNull && !options_.missing.empty();
        if (marked) list.items.push_back(options_.missing[0]);
        if (item.kind != Kind::kNull) list.items.emplace_back(item.text);
      }
    } else if (cell.kind != Kind::kNull) {
      field = std::string(cell.text);
    }
  };
  for (size_t i = 0; i < columns_.dense.size(); ++i) {
    add(schema_.dense_names[i], cells[columns_.dense[i]]);
  }
  for (size_t i = 0; i < columns_.sparse.size(); ++i) {
    add(schema_.sparse_names[i], cells[columns_.sparse[i]]);
    const std::optional<size_t> weights = columns_.id_weights[i];
    if (weights) add(schema_.id_source(i).weights_name, cells[*weights]);
  }
  if (columns_.label) add(schema_.label_name, cells[*columns_.label]);
  if (columns_.weight) add(schema_.weight_name, cells[*columns_.weight]);
  return row;
}

}  // namespace oarlock
