#include "worker/data/csv_columns.h"

#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "common/core/error.h"
#include "common/core/limits.h"
#include "common/core/text.h"
#include "worker/data/numbers.h"

namespace oarlock {
namespace {

constexpr std::string_view kNoHeader = "if the file has no header, set data.header = false";

// Names are stored as JSON, which must be UTF-8, so other bytes are written as escapes.
std::string storable(std::string_view name) {
  const std::string escaped = fmt::format("{:?}", name);
  return escaped.find("\\x") == std::string::npos ? std::string(name)
                                                  : escaped.substr(1, escaped.size() - 2);
}

std::optional<size_t> parse_position(std::string_view text) {
  size_t position = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), position);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return position;
}

// "3" or "1-13", as its first and last position.
std::optional<std::pair<size_t, size_t>> parse_range(std::string_view text) {
  const size_t dash = text.find('-');
  const auto first = parse_position(text.substr(0, dash));
  const auto last = dash == text.npos ? first : parse_position(text.substr(dash + 1));
  if (!first || !last) return std::nullopt;
  return std::pair(*first, *last);
}

bool has_columns(const Schema& schema) {
  return !schema.dense_names.empty() || !schema.sparse_names.empty();
}

class ColumnFinder {
 public:
  ColumnFinder(const CacheRequest& request, const std::string& file, const CsvHead& head,
               Schema& schema)
      : request_(request),
        options_(request.options),
        head_(head),
        schema_(schema),
        place_(fmt::format("{}:{}", file, head.line)) {}

  CsvColumns find() {
    name_columns();
    const bool picking = !has_columns(schema_);
    picking ? pick() : match();
    for (const ColumnSpec& spec : request_.keep) select(spec, "--keep", columns_.kept);
    if (columns_.kept.size() > limits::kColumns) {
      throw InputError("--keep: the limit is {} columns", limits::kColumns);
    }
    if (!request_.labels) columns_.label.reset();
    columns_.numeric = columns_.dense;
    if (columns_.label && options_.positive.empty()) columns_.numeric.push_back(*columns_.label);
    if (options_.header) check_header(picking);
    return std::move(columns_);
  }

 private:
  void name_columns() {
    std::vector<std::string>& names = columns_.names;
    if (options_.header || !has_columns(schema_)) {
      for (size_t i = 0; i < head_.width; ++i) {
        names.push_back(is_unnamed(i) || !options_.header ? std::to_string(i)
                                                          : storable(head_.header[i]));
      }
    } else {
      names = schema_.column_names;
      if (!request_.labels && head_.width + 1 == names.size())
        std::erase(names, schema_.label_name);
      if (head_.width != names.size()) {
        throw InputError("{}: the rows have {} fields between {}, but training rows have {}",
                         place_, head_.width, delimiter_name(head_.delimiter),
                         schema_.column_names.size());
      }
    }
    for (size_t i = 0; i < names.size(); ++i) by_name_[fold_case(names[i])].push_back(i);
  }

  bool is_unnamed(size_t column) const { return options_.header && head_.header[column].empty(); }

  // A name spelled exactly wins over those that differ in letter case.
  std::optional<size_t> look_up(const std::string& name) const {
    const auto entry = by_name_.find(fold_case(name));
    if (entry == by_name_.end()) return std::nullopt;
    std::vector<size_t> found = entry->second;
    const auto differs = [&](size_t column) { return columns_.names[column] != name; };
    if (!std::all_of(found.begin(), found.end(), differs)) std::erase_if(found, differs);
    if (found.size() > 1) {
      throw InputError("{}: columns {} and {} are both named {}; rename one or, {}", place_,
                       found[0], found[1], quote(name), kNoHeader);
    }
    return found[0];
  }

  [[noreturn]] void refuse_name(const std::string& name, std::string_view wanted_by) const {
    if (!options_.header) {
      throw InputError("{}: {}: data.header is false, so no column is named {}; give its position",
                       place_, wanted_by, quote(name));
    }
    std::string hint = suggestion(name, columns_.names);
    if (std::any_of(head_.header.begin(), head_.header.end(),
                    [](const std::string& field) { return parse_number(field).has_value(); })) {
      hint = fmt::format("; {}", kNoHeader);
    } else if (hint.empty()) {
      hint = fmt::format("; split at {}, it has {} names and starts with {}",
                         delimiter_name(head_.delimiter), head_.width, quote(head_.header[0]));
    }
    throw InputError("{}: {}: the header has no column {}{}", place_, wanted_by, quote(name), hint);
  }

  void select(const ColumnSpec& spec, std::string_view key, std::vector<size_t>& out) {
    std::optional<std::pair<size_t, size_t>> range;
    if (const auto* text = std::get_if<std::string>(&spec)) {
      range = parse_range(*text);
      const std::string name = storable(*text);
      if (const auto column = options_.header || !range ? look_up(name) : std::nullopt) {
        if (range && range->second < head_.width && *range != std::pair(*column, *column)) {
          throw InputError(
              "{}: {}: {} is both a position and the name of column {}; give a "
              "position as a number or, {}",
              place_, key, quote(name), *column, kNoHeader);
        }
        // The job's spelling names the table, so the header's letter case changes nothing.
        spellings_[*column] = name;
        if (!parse_number(name)) found_by_name_ = true;
        return out.push_back(*column);
      }
      if (!range) refuse_name(name, key);
    } else {
      range.emplace(std::get<size_t>(spec), std::get<size_t>(spec));
    }
    const auto [first, last] = *range;
    if (first > last) throw InputError("{}: the range {}-{} runs backwards", key, first, last);
    if (last >= head_.width) {
      throw InputError("{}: {}: there is no column {}; split at {}, the columns are 0 to {}",
                       place_, key, last, delimiter_name(head_.delimiter), head_.width - 1);
    }
    for (size_t column = first; column <= last; ++column) out.push_back(column);
  }

  void pick() {
    std::vector<std::string_view> users(head_.width);
    const auto claim = [&](std::span<const ColumnSpec> specs, std::string_view key) {
      std::vector<size_t> claimed;
      for (const ColumnSpec& spec : specs) {
        size_t next = claimed.size();
        for (select(spec, key, claimed); next < claimed.size(); ++next) {
          const std::string_view user = std::exchange(users[claimed[next]], key);
          if (user.empty()) continue;
          throw InputError("{}: {} is used twice; it is already in {}", key,
                           columns_.describe(claimed[next]), user);
        }
      }
      return claimed;
    };
    if (options_.label) {
      const std::vector<size_t> label = claim({&*options_.label, 1}, "data.label");
      if (label.size() != 1) throw InputError("data.label: give one column, not a range");
      columns_.label = label[0];
    } else if (request_.labels) {
      throw InputError("data.label is not set; give the label column's name or its position");
    }
    columns_.dense = claim(options_.dense, "data.dense");
    columns_.sparse = claim(options_.sparse, "data.sparse");
    for (size_t i = 0; takes_all() && i < head_.width; ++i) {
      if (users[i].empty() && !is_unnamed(i)) columns_.dense.push_back(i);
    }
    if (columns_.dense.empty() && columns_.sparse.empty()) {
      throw InputError("{}: split at {}, the file has no column but the label; see data.delimiter",
                       place_, delimiter_name(head_.delimiter));
    }
    if (columns_.sparse.size() > limits::kSparseColumns) {
      throw InputError("data.sparse: {} columns are more than the limit of {}",
                       columns_.sparse.size(), limits::kSparseColumns);
    }

    std::vector<std::string> names = columns_.names;
    for (const auto& [column, name] : spellings_) names[column] = name;
    for (const size_t column : columns_.dense) schema_.dense_names.push_back(names[column]);
    for (const size_t column : columns_.sparse) schema_.sparse_names.push_back(names[column]);
    if (columns_.label) schema_.label_name = names[*columns_.label];
    schema_.dense_width = columns_.dense.size();
    // The schema is part of an export, which the letter case of unused columns must not change.
    for (size_t i = 0; i < names.size(); ++i) {
      if (users[i].empty() && !takes_all()) names[i] = fold_case(names[i]);
    }
    schema_.column_names = std::move(names);
  }

  void match() {
    std::vector<bool> taken(head_.width);
    const auto find = [&](const std::string& name, std::string_view key) {
      const std::optional<size_t> column = look_up(name);
      if (!column || taken[*column]) refuse_name(name, key);
      taken[*column] = true;
      if (!parse_number(name)) found_by_name_ = true;
      return *column;
    };
    if (request_.labels) columns_.label = find(schema_.label_name, "data.label");
    for (const auto& name : schema_.dense_names) columns_.dense.push_back(find(name, "data.dense"));
    for (const auto& name : schema_.sparse_names) {
      columns_.sparse.push_back(find(name, "data.sparse"));
    }
  }

  bool takes_all() const { return options_.dense.empty() && options_.sparse.empty(); }

  // Whether the header could as well be a row.
  bool header_is_data() const {
    if (found_by_name_) return false;
    const std::vector<std::string>& header = head_.header;
    if (!columns_.numeric.empty()) {
      return std::all_of(columns_.numeric.begin(), columns_.numeric.end(), [&](size_t column) {
        return parse_number(header[column]) || is_missing(header[column], options_);
      });
    }
    if (!columns_.label) return false;
    const std::string& label = header[*columns_.label];
    return std::count(options_.positive.begin(), options_.positive.end(), label) > 0 ||
           std::any_of(head_.rows.begin(), head_.rows.end(),
                       [&](const auto& row) { return row[*columns_.label] == label; });
  }

  void check_header(bool picking) {
    if (header_is_data()) {
      throw InputError("{}: the header looks like a row of data; {}", place_, kNoHeader);
    }
    std::vector<bool> used(head_.width);
    if (columns_.label) used[*columns_.label] = true;
    for (const size_t column : columns_.dense) used[column] = true;
    for (const size_t column : columns_.sparse) used[column] = true;
    // Later files are matched by name, so look each one up: that refuses a name that repeats.
    for (size_t i = 0; picking && i < head_.width; ++i) {
      if (used[i]) look_up(columns_.names[i]);
    }
    for (const size_t column : columns_.kept) used[column] = true;
    bool at_end = true;
    for (size_t i = head_.width; i-- > 0;) {
      at_end = at_end && is_unnamed(i);
      if (is_unnamed(i) && !used[i] && (at_end || (picking && takes_all()))) {
        columns_.unnamed.push_back(i);
      }
    }
  }

  const CacheRequest& request_;
  const DataOptions& options_;
  const CsvHead& head_;
  Schema& schema_;
  std::string place_;  // FILE:LINE
  CsvColumns columns_;
  std::unordered_map<std::string, std::vector<size_t>> by_name_;  // By `fold_case` of the name.
  std::unordered_map<size_t, std::string> spellings_;
  bool found_by_name_ = false;
};

}  // namespace

std::string CsvColumns::describe(size_t column) const {
  if (column >= names.size() || names[column] == std::to_string(column)) {
    return fmt::format("column {}", column);
  }
  return fmt::format("column {} ({})", column, quote(names[column]));
}

std::vector<std::string> expected_names(const CacheRequest& request, const Schema& schema) {
  std::vector<std::string> names = schema.column_names;
  const auto add = [&](const ColumnSpec& spec) {
    if (const auto* text = std::get_if<std::string>(&spec)) names.push_back(*text);
  };
  const DataOptions& options = request.options;
  if (options.label) add(*options.label);
  std::for_each(options.dense.begin(), options.dense.end(), add);
  std::for_each(options.sparse.begin(), options.sparse.end(), add);
  std::erase_if(names, [](const std::string& name) { return parse_range(name).has_value(); });
  return names;
}

CsvColumns find_columns(const CacheRequest& request, const std::string& file, const CsvHead& head,
                        Schema& schema) {
  if (request.schema != nullptr && (schema.weighted || !has_columns(schema) ||
                                    schema.dense_names.size() != schema.dense_width)) {
    throw InputError("data.format: the model was not trained on delimited text");
  }
  return ColumnFinder(request, file, head, schema).find();
}

}  // namespace oarlock
