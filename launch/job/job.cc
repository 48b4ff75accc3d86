#include "launch/job/job.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/core/limits.h"
#include "common/core/slices.h"
#include "common/core/text.h"

namespace oarlock {
namespace {

constexpr Bounds kSeconds{0, 1e9};

Millis seconds(Settings& s, const std::string& key, double fallback) {
  return Millis(static_cast<int64_t>(std::ceil(1000 * s.number(key, fallback, kSeconds))));
}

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

void parse_hidden_layers(Settings& s, ModelOptions& model) {
  const bool gru = model.type == ModelType::kGru;
  std::vector<Scalar> usual = {int64_t{256}, int64_t{128}};
  usual.resize(gru ? 1 : 2);
  model.hidden = s.wholes("model.hidden", usual, 1, limits::kLayerWidth);
  if (gru && model.hidden.empty()) throw s.error("model.hidden", "needs at least one layer");
  if (model.hidden.size() > limits::kLayers) {
    throw s.error("model.hidden", fmt::format("passes the limit of {} layers", limits::kLayers));
  }
  const auto name = [&](const std::string& key, Names names) {
    return names.begin()[s.choice(key, 0, names)];
  };
  if (gru) {
    model.reset = name("model.reset", {"before", "after", "none"});
  } else {
    model.activation = name("model.activation", {"relu", "sigmoid", "tanh"});
  }
  model.input_dropout = s.number("model.input_dropout", 0, kShare);
  model.dropout = s.numbers("model.dropout", kShare);
  if (model.dropout.size() == 1) model.dropout.resize(model.hidden.size(), model.dropout[0]);
  if (!model.dropout.empty() && model.dropout.size() != model.hidden.size()) {
    throw s.error("model.dropout", "takes one share, or one for each of model.hidden");
  }
}

void parse_model(Settings& s, Job& job) {
  ModelOptions& model = job.model;
  DataOptions& data = job.data;
  model.type =
      s.pick<ModelType>("model.type", {}, {"linear", "mlp", "fm", "deepfm", "gru", "program"});
  const bool text = data.format == DataFormat::kText;
  const bool next_token = text && !data.label;
  if (model.type == ModelType::kGru && !text)
    throw s.error("model.type", "gru needs data.format text");
  if (next_token && model.type != ModelType::kGru && model.type != ModelType::kProgram) {
    throw s.error("model.type",
                  "must be gru or program to predict the next token; or set data.label");
  }
  std::optional<Loss> usual;
  if (data.format == DataFormat::kIdx || next_token) usual = Loss::kSoftmax;
  if (data.format == DataFormat::kLibsvm) usual = Loss::kLogistic;
  model.loss = s.pick("model.loss", usual, {"squared", "logistic", "softmax"});
  if (next_token && model.loss != Loss::kSoftmax) {
    throw s.error("model.loss", "must be softmax to predict the next token; or set data.label");
  }
  if (model.type == ModelType::kProgram) {
    job.program = s.text("model.path", {});
  } else if (model.type != ModelType::kLinear) {
    model.dim = s.whole("model.dim", 16, 1, limits::kTableDim);
    if (model.type != ModelType::kFm) parse_hidden_layers(s, model);
  }
  if (model.loss == Loss::kLogistic) {
    data.label_kind = LabelKind::kBinary;
    data.positive = s.texts("data.positive", {});
  } else if (model.loss == Loss::kSoftmax) {
    data.label_kind = LabelKind::kClass;
    if (s.has("model.classes") && !next_token)
      data.classes = s.whole("model.classes", {}, 2, limits::kClasses);
  }
}

void parse_train(Settings& s, Job& job) {
  if (s.has("train.steps") && s.has("train.epochs")) {
    throw s.error("train.steps", "and train.epochs are both set; keep one");
  }
  if (s.has("train.steps")) {
    job.steps = s.whole("train.steps", {}, 1, limits::kSteps);
  } else {
    job.epochs = s.whole("train.epochs", 1, 1, limits::kSteps);
  }
  const size_t batch = job.trainer.batch = s.whole("train.batch", 256, 1, limits::kBatch);
  job.trainer.slices = s.whole("train.slices", default_slices(batch), 1, batch);
  s.choice("train.mode", 0, Names{"sync"});
  job.precision = static_cast<Precision>(s.choice("train.precision", 0, kPrecisionNames));
  job.checkpoint.every_epochs = s.whole("checkpoint.every_epochs", 0, 0, limits::kSteps);
}

// The keys that scripts have too.
void parse_supervision(Settings& s, Job& job) {
  CheckpointOptions& checkpoint = job.checkpoint;
  checkpoint.every_steps = s.whole("checkpoint.every_steps", 0, 0, limits::kSteps);
  const bool counted = checkpoint.every_steps > 0 || checkpoint.every_epochs > 0;
  checkpoint.every = seconds(s, "checkpoint.every_seconds", counted ? 0 : 600);
  checkpoint.keep = s.whole("checkpoint.keep", 3, 1, limits::kSteps);

  job.deadlines = {
      seconds(s, "cluster.start_seconds", 60), seconds(s, "cluster.heartbeat_seconds", 15),
      seconds(s, "cluster.stall_seconds", 600), seconds(s, "cluster.nccl_seconds", 60)};
  job.resolved = s.resolved();
  job.warnings = s.unused();
}

// The data and a program are compared by their content, so their files may move.
bool may_change_on_resume(const std::string& key) {
  const Names prefixes = {"train.steps", "train.epochs", "checkpoint.", "cluster.",
                          "data.train",  "data.valid",   "data.cache",  "model.path"};
  return key != "data.valid_fraction" &&
         std::any_of(prefixes.begin(), prefixes.end(),
                     [&](std::string_view prefix) { return key.starts_with(prefix); });
}

}  // namespace

std::span<const std::string> job_keys() {
  static const std::vector<std::string> keys = [] {
    std::vector<std::string> all = {"seed"};
    const auto add = [&](const std::string& table, const auto& names) {
      for (const auto& name : names) all.push_back(fmt::format("{}.{}", table, name));
    };
    add("data", Names{"format",         "train",     "valid",   "train_labels", "valid_labels",
                      "header",         "delimiter", "comment", "missing",      "label",
                      "positive",       "dense",     "sparse",  "scale",        "transform",
                      "shuffle_buffer", "cache",     "tokens",  "window",       "vocabulary",
                      "valid_fraction"});
    add("model", Names{"type", "loss", "classes", "dim", "hidden", "activation", "dropout",
                       "input_dropout", "reset", "path"});
    for (const std::string& key : optimizer_keys()) all.push_back(key);
    add("train", Names{"epochs", "steps", "batch", "slices", "mode", "precision"});
    add("checkpoint", Names{"every_steps", "every_epochs", "every_seconds", "keep"});
    add("cluster", Names{"start_seconds", "heartbeat_seconds", "stall_seconds", "nccl_seconds"});
    return all;
  }();
  return keys;
}

Job parse_job(SettingMap settings) {
  Settings s(std::move(settings));
  s.allow_only(job_keys());
  Job job;
  job.seed = job.trainer.seed = s.whole("seed", 0, 0, INT64_MAX);
  parse_data(s, job);
  parse_model(s, job);
  job.optimizers = parse_optimizers(s);
  parse_train(s, job);
  parse_supervision(s, job);
  return job;
}

Job parse_script_job(SettingMap settings) {
  Settings s(std::move(settings));
  s.allow_only(job_keys());
  Job job;
  parse_supervision(s, job);
  return job;
}

std::vector<std::string> changes_to_training(const Job& before, const Job& now) {
  std::vector<std::string> changes;
  for (const std::string& key : job_keys()) {
    const auto items = [&](const Job& job) {
      return job.resolved.contains(key) ? job.resolved.at(key).items : std::vector<Scalar>();
    };
    const auto shown = [&](const Job& job) {
      return job.resolved.contains(key) ? to_string(job.resolved.at(key)) : "unset";
    };
    if (!may_change_on_resume(key) && items(before) != items(now)) {
      changes.push_back(fmt::format("{} was {} and is now {}", key, shown(before), shown(now)));
    }
  }
  return changes;
}

}  // namespace oarlock
