#include <algorithm>
#include <cmath>
#include <limits>

#include "common/core/error.h"
#include "common/core/text.h"
#include "worker/data/csv_columns.h"
#include "worker/data/csv_head.h"
#include "worker/data/fields.h"
#include "worker/data/numbers.h"
#include "worker/data/readers.h"
#include "worker/data/text_file.h"

namespace oarlock {
namespace {

using Fields = std::vector<std::string_view>;

class CsvParser final : public RowParser {
 public:
  CsvParser(const CacheRequest& request, std::string name, const CsvHead& head, CsvColumns columns)
      : options_(request.options),
        labels_(request),
        name_(std::move(name)),
        head_(head),
        columns_(std::move(columns)),
        cutter_(head.delimiter, options_.comment) {}

  size_t whole_rows(std::string_view text) const override { return cutter_.whole_rows(text); }
  std::string label_column() const override { return columns_.describe(*columns_.label); }

  void parse(std::string_view text, uint64_t line, RecordBlock& block) const override {
    block.layout = {.dense = static_cast<uint32_t>(columns_.dense.size()),
                    .singles = static_cast<uint32_t>(columns_.sparse.size()),
                    .kept = static_cast<uint32_t>(columns_.kept.size())};
    FieldSplitter splitter(head_.delimiter, options_.comment);
    for (; !text.empty(); line += splitter.lines()) {
      try {
        const char* start = text.data();
        splitter.split(text);
        if (splitter.fields().empty()) continue;
        check_width(splitter.fields(), splitter.lines());
        if (splitter.lines() > 1) check_line_breaks({start, text.data()}, splitter.fields());
        add_row(splitter.fields(), line, block);
      } catch (const BadField& bad) {
        const bool first = !options_.header && line == head_.line;
        throw InputError("{}:{}: {}: {}{}", name_, line, columns_.describe(bad.column), bad.what,
                         first ? "; if this line is no row, see data.header and data.comment" : "");
      }
    }
  }

 private:
  void check_width(const Fields& fields, size_t lines) const {
    if (fields.size() == head_.width) return;
    std::string_view hint;
    if (lines > 1) {
      hint = "; a quote joins it to the lines below";
    } else if (fields.size() > head_.width && head_.delimiter == ',') {
      hint = "; name every column, quote text that holds a comma, and write no decimal commas";
    }
    throw BadField{
        std::min(fields.size(), head_.width),
        fmt::format("split at {}, the row has {} field{}, but {} {}{}",
                    delimiter_name(head_.delimiter), fields.size(), fields.size() == 1 ? "" : "s",
                    options_.header ? "the header has" : "the others have", head_.width, hint)};
  }

  // Two stray quotes in one column make a valid field of all that lies between them. It shows in
  // that each line would be a good row by itself.
  void check_line_breaks(std::string_view row, const Fields& fields) const {
    if (columns_.numeric.empty() && head_.width <= 3) return;  // Too little to go by.
    std::string plain(row);
    std::replace(plain.begin(), plain.end(), '"', '\'');
    FieldSplitter splitter(head_.delimiter, options_.comment);
    size_t rows = 0;
    for (std::string_view rest = plain; !rest.empty();) {
      splitter.split(rest);
      const Fields& own = splitter.fields();
      if (own.empty()) continue;
      if (own.size() != head_.width) return;
      for (const size_t column : columns_.numeric) {
        if (!parse_number(own[column]) && !is_missing(own[column], options_)) return;
      }
      ++rows;
    }
    if (rows < 2) return;
    const auto broken = std::find_if(fields.begin(), fields.end(),
                                     [](auto field) { return field.find('\n') != field.npos; });
    throw BadField{static_cast<size_t>(broken - fields.begin()),
                   fmt::format("a quote joins {} lines that each look like a row; remove it, or "
                               "put the field in quotes and double the quotes inside",
                               rows)};
  }

  float dense_value(std::string_view field, size_t column) const {
    if (is_missing(field, options_)) return std::numeric_limits<float>::quiet_NaN();
    const auto value = parse_number(field);
    if (value && std::isfinite(*value)) return prepare_value(*value, options_, column);
    std::string what = value ? quote(field) + " is not a finite number" : not_a_number(field);
    if (!value && options_.dense.empty() && options_.sparse.empty()) {
      what += "; list columns of text in data.sparse, and those of numbers in data.dense";
    }
    throw BadField{column, what + "; if it marks a missing value, list it in data.missing"};
  }

  void add_row(const Fields& fields, uint64_t line, RecordBlock& block) const {
    for (const size_t column : columns_.unnamed) {
      if (fields[column].empty()) continue;
      throw BadField{column, "the header has no name for this column; give it one, or remove it"};
    }
    float label = 0;
    if (columns_.label) {
      const std::string_view field = fields[*columns_.label];
      if (field.empty() || is_missing(field, options_)) {
        throw BadField{*columns_.label, "the label is missing"};
      }
      label = labels_.parse(field, *columns_.label, line, block.labels);
    }
    char* out = store(block.extend(block.layout.lists_offset()), label);
    for (const size_t column : columns_.dense)
      out = store(out, dense_value(fields[column], column));
    for (const size_t column : columns_.sparse) {
      const bool there = !is_missing(fields[column], options_);
      out = store<uint8_t>(store<Id>(out, there ? hash_text(fields[column]) : 0), there);
    }
    for (const size_t column : columns_.kept) {
      store(block.extend(sizeof(uint32_t)), static_cast<uint32_t>(fields[column].size()));
      block.bytes.append(fields[column]);
    }
    block.end_record();
  }

  const DataOptions& options_;
  LabelParser labels_;
  std::string name_;
  const CsvHead& head_;
  CsvColumns columns_;
  FieldSplitter cutter_;
};

}  // namespace

void read_csv(const CacheRequest& request, Schema& schema, const RecordSink& sink,
              ThreadPool& pool) {
  if (const char delimiter = request.options.delimiter.value_or(',');
      delimiter == '"' || delimiter == '\n' || delimiter == '\r') {
    throw InputError("data.delimiter: {} cannot separate fields", quote({&delimiter, 1}));
  }
  for (const Path& path : request.files.files) {
    TextFile file(path);
    const CsvHead head = read_head(file, request.options, expected_names(request, schema));
    CsvColumns columns = find_columns(request, file.name(), head, schema);
    file.parse(CsvParser(request, file.name(), head, std::move(columns)), sink, pool);
  }
}

}  // namespace oarlock
