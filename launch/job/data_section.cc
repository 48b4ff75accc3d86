#include "common/core/limits.h"
#include "launch/job/sections.h"

namespace oarlock {
namespace {

std::vector<ColumnSpec> columns(Settings& s, const std::string& key) {
  std::vector<ColumnSpec> specs;
  for (const Scalar& item : s.list(key, {})) {
    const auto* position = std::get_if<int64_t>(&item);
    if (position != nullptr && *position >= 0) {
      specs.emplace_back(static_cast<size_t>(*position));
    } else if (const auto* name = std::get_if<std::string>(&item)) {
      specs.emplace_back(*name);
    } else {
      throw s.error(key, "takes a column's name, its position from 0, or a range such as \"1-13\"");
    }
  }
  return specs;
}

DataFiles files(Settings& s, const std::string& key, DataFormat format) {
  DataFiles result;
  for (const std::string& path : s.texts(key, {})) result.files.emplace_back(path);
  if (format != DataFormat::kIdx) return result;
  for (const std::string& path : s.texts(key + "_labels", {}))
    result.label_files.emplace_back(path);
  if (result.label_files.size() != result.files.size()) {
    throw s.error(key + "_labels", fmt::format("must name one file for each of {}", key));
  }
  return result;
}

void parse_delimiter(Settings& s, DataOptions& data) {
  if (s.has("data.delimiter")) {
    std::string delimiter = s.text("data.delimiter", {});
    if (delimiter == "\\t") delimiter = "\t";  // As single quotes and shells leave it.
    if (delimiter.size() != 1 || delimiter.find_first_of("\"\r\n") == 0) {
      throw s.error("data.delimiter",
                    "must be one ASCII character, other than a quote or a line end");
    }
    data.delimiter = delimiter[0];
  }
}

void parse_label(Settings& s, DataOptions& data) {
  const std::vector<ColumnSpec> label = columns(s, "data.label");
  if (label.size() != 1) throw s.error("data.label", "must name one column");
  data.label = label[0];
}

void parse_delimited(Settings& s, DataOptions& data) {
  data.header = s.flag("data.header", true);
  parse_delimiter(s, data);
  data.comment = s.text("data.comment", "");
  data.missing = s.texts("data.missing", {std::string(), std::string("?")});
  parse_label(s, data);
  data.dense = columns(s, "data.dense");
  data.sparse = columns(s, "data.sparse");
}

void parse_text(Settings& s, Job& job) {
  DataOptions& data = job.data;
  data.tokens = s.pick<TokenUnit>("data.tokens", data.tokens, {"characters", "words"});
  data.vocabulary = s.whole("data.vocabulary", data.vocabulary, 1, limits::kVocabulary);
  if (s.has("data.label")) {
    parse_label(s, data);
    parse_delimiter(s, data);
  } else {
    data.window = s.whole("data.window", data.window, 1, limits::kWindow);
  }
  job.valid_fraction = s.number("data.valid_fraction", 0, kShare);
  if (job.valid_fraction > 0 && !job.valid_files.files.empty()) {
    throw s.error("data.valid_fraction", "and data.valid are both set; keep one");
  }
}

}  // namespace

std::vector<std::string> data_keys() {
  return {"format",    "train",      "valid",         "train_labels",   "valid_labels", "header",
          "delimiter", "comment",    "missing",       "label",          "positive",     "dense",
          "sparse",    "scale",      "transform",     "shuffle_buffer", "cache",        "tokens",
          "window",    "vocabulary", "valid_fraction"};
}

void parse_data(Settings& s, Job& job) {
  DataOptions& data = job.data;
  data.format =
      s.pick<DataFormat>("data.format", DataFormat::kCsv, {"csv", "libsvm", "idx", "text"});
  job.train_files = files(s, "data.train", data.format);
  if (job.train_files.files.empty()) throw s.error("data.train", "must name the training files");
  job.valid_files = files(s, "data.valid", data.format);
  if (s.has("data.cache")) job.cache = s.text("data.cache", {});
  job.trainer.shuffle_buffer =
      s.whole("data.shuffle_buffer", kDefaultShuffleBuffer, 0, limits::kShuffleBuffer);
  if (data.format == DataFormat::kText) return parse_text(s, job);
  if (s.has("data.valid_fraction")) {
    throw s.error("data.valid_fraction", "is for the text format; name files in data.valid");
  }
  if (data.format == DataFormat::kCsv) parse_delimited(s, data);
  data.scale = s.number("data.scale", 1, {-kLargest, kLargest});
  data.transform = s.pick<Transform>("data.transform", Transform::kNone,
                                     {"none", "log1p", "standardize", "range"});
}

}  // namespace oarlock
