#include "worker/data/csv_head.h"

#include <algorithm>
#include <map>
#include <optional>
#include <unordered_set>

#include "common/core/error.h"
#include "common/core/limits.h"
#include "common/core/text.h"
#include "worker/data/fields.h"
#include "worker/data/numbers.h"

namespace oarlock {
namespace {

constexpr size_t kSampleBytes = size_t{1} << 18;
constexpr size_t kMostRows = 64;
constexpr size_t kEnoughRows = 8;

struct Line {
  // A line of text, perhaps with the delimiters that a spreadsheet pads it with.
  bool is_title() const { return filled() == 1 && !fields[0].empty(); }
  size_t filled() const { return fields.size() - std::count(fields.begin(), fields.end(), ""); }
  bool has_number() const {
    return std::any_of(fields.begin(), fields.end(),
                       [](const std::string& field) { return parse_number(field).has_value(); });
  }

  uint64_t line = 0;
  size_t end = 0;  // In the text.
  std::vector<std::string> fields;
  std::optional<BadField> bad;
};

// The first rows, as one delimiter splits them.
struct Sample {
  char delimiter = ',';
  std::vector<Line> rows;
  size_t width = 1;     // The most common number of fields above 1; the earliest, if several are.
  size_t agreeing = 0;  // How many rows have it.
};

Sample take_sample(std::string_view text, char delimiter, const std::string& comment) {
  Sample sample{.delimiter = delimiter};
  FieldSplitter splitter(delimiter, comment);
  std::map<size_t, size_t> counts;
  uint64_t line = 1;
  for (std::string_view rest = text; !rest.empty() && sample.rows.size() < kMostRows;) {
    Line row{.line = line};
    size_t width = 0;
    try {
      splitter.split(rest);
      line += splitter.lines();
      width = splitter.fields().size();
      if (width == 0) continue;
      row.fields.assign(splitter.fields().begin(), splitter.fields().end());
    } catch (const BadField& bad) {
      row.bad = bad;
      if (bad.column == limits::kColumns) width = bad.column + 1;
      rest.remove_prefix(rest.find('\n') + 1);
      ++line;
    }
    row.end = text.size() - rest.size();
    sample.rows.push_back(std::move(row));
    if (width > 1 && ++counts[width] > sample.agreeing) {
      sample.agreeing = counts[width];
      sample.width = width;
    }
  }
  return sample;
}

// The delimiter that splits most rows alike. Commas also stand in numbers, so they lose a tie.
// Bars and blanks often stand in text, so they must win clearly.
Sample best_sample(std::string_view text, const DataOptions& options) {
  if (options.delimiter) return take_sample(text, *options.delimiter, options.comment);
  Sample best = take_sample(text, ',', options.comment);
  for (const char delimiter : {';', '\t', '|', ' '}) {
    Sample sample = take_sample(text, delimiter, options.comment);
    const bool wins =
        delimiter == '|' || delimiter == ' '
            ? sample.agreeing > 2 * best.agreeing && 2 * sample.agreeing >= sample.rows.size()
            : sample.agreeing > 0 && sample.agreeing >= best.agreeing;
    if (wins) best = std::move(sample);
  }
  return best;
}

size_t find_header(const Sample& sample, std::span<const std::string> names) {
  const std::vector<Line>& rows = sample.rows;
  // The header is no later than the first row that fills the table.
  const auto fills = [&](const Line& row) {
    return row.fields.size() == sample.width && 2 * row.filled() > sample.width;
  };
  size_t last = std::find_if(rows.begin(), rows.end(), fills) - rows.begin();
  if (last == rows.size()) last = 0;

  std::unordered_set<std::string> wanted;
  for (const std::string& name : names) wanted.insert(fold_case(name));
  size_t header = last;
  size_t most = 0;
  for (size_t i = last + 1; i-- > 0;) {
    size_t found = 0;
    for (const std::string& field : rows[i].fields) found += wanted.count(fold_case(field));
    if (found > most) {
      most = found;
      header = i;
    }
  }
  if (most > 0 || last == 0) return header;

  // The line above may be a header of the wrong width, which must be refused and not passed over.
  // So it is a title only if it looks like one, or if this row is words above numbers.
  const bool words_above_numbers =
      !rows[last].has_number() && last + 1 < rows.size() && rows[last + 1].has_number();
  return rows[last - 1].is_title() || words_above_numbers ? last : last - 1;
}

}  // namespace

TableHead read_head(TextFile& file, const DataOptions& options,
                    std::span<const std::string> names) {
  Sample sample;
  for (size_t size = kSampleBytes;; size *= 4) {
    const std::string_view text = file.peek(size);
    sample = best_sample(text, options);
    if (sample.rows.size() >= kEnoughRows || file.ends_within(size)) break;
    if (size < limits::kLineBytes) continue;
    if (!sample.rows.empty()) break;
    if (text.empty()) file.refuse_long_row(text);
    throw InputError("{} has no rows in its first {} bytes", file.name(), size);
  }
  if (sample.rows.empty()) throw InputError("{} has no rows", file.name());

  const size_t first = options.header ? find_header(sample, names) : 0;
  const Line& row = sample.rows[first];
  const bool regular =
      2 * sample.agreeing >= sample.rows.size() && sample.width <= limits::kColumns;
  // Where the others show the width, a bad first row is like any other.
  if (row.bad && (options.header || !regular || options.max_bad_rows == 0)) {
    throw InputError("{}:{}: column {}: {}", file.name(), row.line, row.bad->column, row.bad->what);
  }
  TableHead head{.delimiter = sample.delimiter, .width = row.fields.size(), .line = row.line};
  if (options.header) {
    head.header = row.fields;
    file.skip(row.end);
  } else if (regular) {
    head.width = sample.width;  // So that an odd first row is the one that is blamed.
  }
  size_t wider = 0;
  for (size_t i = options.header ? first + 1 : 0; i < sample.rows.size(); ++i) {
    std::vector<std::string>& fields = sample.rows[i].fields;
    wider += fields.size() > head.width;
    if (fields.size() == head.width) head.rows.push_back(std::move(fields));
  }
  head.lacks_names = options.header && wider > 0 && wider >= head.rows.size();
  return head;
}

std::string fold_case(std::string_view name) {
  std::string folded(name);
  for (char& c : folded) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return folded;
}

size_t find_name(std::span<const std::string> names, std::string_view name) {
  auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) {
    const std::string folded = fold_case(name);
    found = std::find_if(names.begin(), names.end(),
                         [&](const std::string& other) { return fold_case(other) == folded; });
  }
  return found == names.end() ? SIZE_MAX : found - names.begin();
}

std::string delimiter_name(char delimiter) {
  if (delimiter == ',') return "commas";
  if (delimiter == ';') return "semicolons";
  if (delimiter == '\t') return "tabs";
  return delimiter == ' ' ? "blanks" : quote({&delimiter, 1});
}

}  // namespace oarlock
