#include "launch/job/job.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "common/core/limits.h"
#include "common/core/slices.h"
#include "common/core/text.h"

namespace oarlock {
namespace {

using Names = std::initializer_list<std::string_view>;

constexpr double kLargest = 1e38;  // Within float32.
constexpr Bounds kPositive{0, kLargest, true};
constexpr Bounds kNotNegative{0, kLargest};
constexpr Bounds kShare{0, 1, false, true};
constexpr Bounds kSeconds{0, 1e9};

constexpr std::array kOptimizerKeys = {
    "type", "lr",   "weight_decay", "momentum", "beta1",       "beta2",     "epsilon",
    "l1",   "beta", "warmup_steps", "schedule", "decay_steps", "decay_rate"};

template <typename Enum>
Enum pick(Settings& s, const std::string& key, std::optional<Enum> fallback, Names names) {
  std::optional<size_t> position;
  if (fallback) position = static_cast<size_t>(*fallback);
  return static_cast<Enum>(s.choice(key, position, names));
}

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

void parse_delimited(Settings& s, DataOptions& data) {
  data.header = s.flag("data.header", true);
  if (s.has("data.delimiter")) {
    std::string delimiter = s.text("data.delimiter", {});
    if (delimiter == "\\t") delimiter = "\t";  // As single quotes and shells leave it.
    if (delimiter.size() != 1 || delimiter.find_first_of("\"\r\n") == 0) {
      throw s.error("data.delimiter",
                    "must be one ASCII character, other than a quote or a line end");
    }
    data.delimiter = delimiter[0];
  }
  data.comment = s.text("data.comment", "");
  data.missing = s.texts("data.missing", {std::string(), std::string("?")});
  const std::vector<ColumnSpec> label = columns(s, "data.label");
  if (label.size() != 1) throw s.error("data.label", "must name one column");
  data.label = label[0];
  data.dense = columns(s, "data.dense");
  data.sparse = columns(s, "data.sparse");
}

void parse_data(Settings& s, Job& job) {
  DataOptions& data = job.data;
  data.format = pick<DataFormat>(s, "data.format", DataFormat::kCsv, {"csv", "libsvm", "idx"});
  job.train_files = files(s, "data.train", data.format);
  if (job.train_files.files.empty()) throw s.error("data.train", "must name the training files");
  job.valid_files = files(s, "data.valid", data.format);
  if (s.has("data.cache")) job.cache = s.text("data.cache", {});
  if (data.format == DataFormat::kCsv) parse_delimited(s, data);
  data.scale = s.number("data.scale", 1, {-kLargest, kLargest});
  data.transform = pick<Transform>(s, "data.transform", Transform::kNone,
                                   {"none", "log1p", "standardize", "range"});
  job.trainer.shuffle_buffer =
      s.whole("data.shuffle_buffer", kDefaultShuffleBuffer, 0, limits::kShuffleBuffer);
}

void parse_hidden_layers(Settings& s, ModelOptions& model) {
  model.hidden = s.wholes("model.hidden", {int64_t{256}, int64_t{128}}, 1, limits::kLayerWidth);
  if (model.hidden.size() > limits::kLayers) {
    throw s.error("model.hidden", fmt::format("passes the limit of {} layers", limits::kLayers));
  }
  const Names activations = {"relu", "sigmoid", "tanh"};
  model.activation = activations.begin()[s.choice("model.activation", 0, activations)];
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
  model.type = pick<ModelType>(s, "model.type", {}, {"linear", "mlp", "fm", "deepfm"});
  std::optional<Loss> usual;
  if (data.format == DataFormat::kIdx) usual = Loss::kSoftmax;
  if (data.format == DataFormat::kLibsvm) usual = Loss::kLogistic;
  model.loss = pick(s, "model.loss", usual, {"squared", "logistic", "softmax"});
  if (model.type != ModelType::kLinear) model.dim = s.whole("model.dim", 16, 1, limits::kTableDim);
  if (model.type == ModelType::kMlp || model.type == ModelType::kDeepFm) {
    parse_hidden_layers(s, model);
  }
  if (model.loss == Loss::kLogistic) {
    data.label_kind = LabelKind::kBinary;
    data.positive = s.texts("data.positive", {});
  } else if (model.loss == Loss::kSoftmax) {
    data.label_kind = LabelKind::kClass;
    if (s.has("model.classes")) data.classes = s.whole("model.classes", {}, 2, limits::kClasses);
  }
}

void parse_schedule(Settings& s, const std::string& table, OptimizerOptions& o) {
  o.warmup_steps = s.whole(table + "warmup_steps", 0, 0, limits::kSteps);
  o.schedule =
      pick<Schedule>(s, table + "schedule", Schedule::kConstant,
                     {"constant", "linear", "cosine", "exponential", "step", "inverse_sqrt"});
  if (o.schedule == Schedule::kConstant) return;
  const std::string key = table + "decay_steps";
  if (o.schedule == Schedule::kStep && !s.has(key))
    throw s.error(key, "is needed by that schedule");
  o.decay_steps = s.has(key) ? s.whole(key, {}, 1, limits::kSteps) : 0;
  if (o.schedule == Schedule::kExponential || o.schedule == Schedule::kStep) {
    o.decay_rate = s.number(table + "decay_rate", o.decay_rate, {0, 1, true});
  }
}

OptimizerOptions parse_optimizer(Settings& s, const std::string& table) {
  OptimizerOptions o;
  o.type = pick<OptimizerType>(s, table + "type", OptimizerType::kAdam,
                               {"sgd", "adagrad", "adam", "ftrl"});
  constexpr std::array kUsualRates = {0.01, 0.05, 0.001, 0.1};
  // Anything smaller would be flushed to zero, and then divide zero by zero.
  constexpr Bounds kEpsilon{1e-30, kLargest};
  o.lr = s.number(table + "lr", kUsualRates[static_cast<size_t>(o.type)], kNotNegative);
  o.weight_decay = s.number(table + "weight_decay", 0, kNotNegative);
  switch (o.type) {
    case OptimizerType::kSgd:
      o.momentum = s.number(table + "momentum", 0, kShare);
      break;
    case OptimizerType::kAdagrad:
      o.epsilon = s.number(table + "epsilon", 1e-10, kEpsilon);
      break;
    case OptimizerType::kAdam:
      o.beta1 = s.number(table + "beta1", o.beta1, kShare);
      o.beta2 = s.number(table + "beta2", o.beta2, kShare);
      o.epsilon = s.number(table + "epsilon", o.epsilon, kEpsilon);
      break;
    case OptimizerType::kFtrl:
      o.l1 = s.number(table + "l1", 0, kNotNegative);
      o.beta = s.number(table + "beta", o.beta, kPositive);
      break;
  }
  parse_schedule(s, table, o);
  return o;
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
  s.choice("train.precision", 0, Names{"f32"});

  CheckpointOptions& checkpoint = job.checkpoint;
  checkpoint.every_steps = s.whole("checkpoint.every_steps", 0, 0, limits::kSteps);
  checkpoint.every_epochs = s.whole("checkpoint.every_epochs", 0, 0, limits::kSteps);
  const bool counted = checkpoint.every_steps > 0 || checkpoint.every_epochs > 0;
  checkpoint.every = seconds(s, "checkpoint.every_seconds", counted ? 0 : 600);
  checkpoint.keep = s.whole("checkpoint.keep", 3, 1, limits::kSteps);

  job.deadlines = {seconds(s, "cluster.start_seconds", 60),
                   seconds(s, "cluster.heartbeat_seconds", 15),
                   seconds(s, "cluster.stall_seconds", 600)};
}

// The data itself is compared by its fingerprint, so its files may move.
bool may_change_on_resume(const std::string& key) {
  const Names prefixes = {"train.steps", "train.epochs", "checkpoint.", "cluster.",
                          "data.train",  "data.valid",   "data.cache"};
  return std::any_of(prefixes.begin(), prefixes.end(),
                     [&](std::string_view prefix) { return key.starts_with(prefix); });
}

}  // namespace

std::span<const std::string> job_keys() {
  static const std::vector<std::string> keys = [] {
    std::vector<std::string> all = {"seed"};
    const auto add = [&](const std::string& table, const auto& names) {
      for (const auto& name : names) all.push_back(fmt::format("{}.{}", table, name));
    };
    add("data", Names{"format", "train", "valid", "train_labels", "valid_labels", "header",
                      "delimiter", "comment", "missing", "label", "positive", "dense", "sparse",
                      "scale", "transform", "shuffle_buffer", "cache"});
    add("model", Names{"type", "loss", "classes", "dim", "hidden", "activation", "dropout",
                       "input_dropout"});
    add("optimizer", kOptimizerKeys);
    add("optimizer", Names{"clip_norm"});
    add("optimizer.sparse", kOptimizerKeys);
    add("train", Names{"epochs", "steps", "batch", "slices", "mode", "precision"});
    add("checkpoint", Names{"every_steps", "every_epochs", "every_seconds", "keep"});
    add("cluster", Names{"start_seconds", "heartbeat_seconds", "stall_seconds"});
    return all;
  }();
  return keys;
}

Job parse_job(SettingMap settings) {
  Settings s(std::move(settings));
  s.allow_only(job_keys());
  Job job;
  job.seed = s.whole("seed", 0, 0, INT64_MAX);
  parse_data(s, job);
  parse_model(s, job);
  for (const std::string key : kOptimizerKeys) {
    s.inherit("optimizer.sparse." + key, "optimizer." + key);
  }
  job.dense_optimizer = parse_optimizer(s, "optimizer.");
  job.table_optimizer = parse_optimizer(s, "optimizer.sparse.");
  job.clip_norm = s.number("optimizer.clip_norm", 0, kNotNegative);
  parse_train(s, job);
  job.resolved = s.resolved();
  job.warnings = s.unused();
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
