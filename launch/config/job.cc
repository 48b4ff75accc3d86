#include "launch/config/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "common/core/limits.h"
#include "common/core/slices.h"
#include "common/core/text.h"
#include "launch/config/sections.h"
#include "worker/data/reading_keys.h"

namespace oarlock {
namespace {

DeviceChoice device(Settings& s, const std::string& key) {
  const std::string text = s.text(key, "cpu");
  try {
    return DeviceChoice::parse(text);
  } catch (const InputError& error) {
    throw s.error(key, fmt::format("is not a device: {}", error.what()));
  }
}

// A script may bring its own data. It computes its own loss, so model.loss says only how to read
// labels.
void parse_for_script(Settings& s, Job& job) {
  job.worker_kind = WorkerKind::kScript;
  job.script_threads = s.whole("train.threads", 1, 1, limits::kThreads);
  if (!s.has("data.train")) {
    job.trainer.shuffle_buffer =
        s.whole("data.shuffle_buffer", kDefaultShuffleBuffer, 0, limits::kShuffleBuffer);
    return;
  }
  parse_data(s, job);
  const DataOptions& data = job.data;
  if (!data.tasks.empty()) {
    throw InputError(
        "tasks.{}: a script computes its own loss, so it takes one data.label; list its "
        "other labels in data.dense",
        data.tasks[0].name);
  }
  require_label(s, data);
  const bool sparse = data.format == DataFormat::kLibsvm || data.format == DataFormat::kLibffm;
  Loss usual = s.has("data.positive") || sparse ? Loss::kLogistic : Loss::kSquared;
  if (data.format == DataFormat::kIdx || s.has("data.class_names") ||
      (data.format == DataFormat::kText && !data.label))
    usual = Loss::kSoftmax;
  job.model.loss = s.pick<Loss>("model.loss", usual, {"squared", "logistic", "softmax"});
  parse_labels(s, job);
}

void parse_validation(Settings& s, Job& job) {
  job.evaluation = parse_evaluation(s);
  job.metrics = parse_metrics(s, losses_of(job.data));
  if (job.retrieves() && s.has("eval.candidates")) {
    for (const std::string& path : s.texts("eval.candidates", {}))
      job.candidate_files.files.emplace_back(path);
  }
  if (!is_table(job.data.format) && !job.metrics.columns().empty()) {
    throw s.error(job.metrics.group.empty() ? "eval.by" : "eval.group",
                  "needs the columns of delimited text, Parquet or JSON lines");
  }
  if (job.evaluation.keeps_best && job.valid_files.files.empty() && !job.holds_out()) {
    throw s.error(
        job.evaluation.patience > 0 ? "train.early_stopping" : "train.early_stopping_metric",
        "needs data.valid or data.valid_fraction");
  }
}

void parse_warm_start(Settings& s, Job& job) {
  if (s.has("train.init_from")) {
    job.init_from = s.text("train.init_from", {});
    job.init_skip = s.texts("train.init_skip", {});
    job.init_last = s.flag("train.init_last", false);
    if (job.is(WorkerKind::kNative)) job.init_refit = s.texts("train.init_refit", {});
  }
}

void parse_train(Settings& s, Job& job) {
  if (s.has("train.steps") && s.has("train.epochs")) {
    throw s.error("train.steps", "and train.epochs are both set; keep one");
  }
  if (s.has("train.steps")) {
    job.steps = s.whole("train.steps", {}, 1, limits::kSteps);
  } else if (!s.has("data.follow") || !s.flag("data.follow", false)) {
    job.epochs = s.whole("train.epochs", 1, 1, limits::kSteps);
  }
  const size_t batch = job.trainer.batch = s.whole("train.batch", 256, 1, limits::kBatch);
  job.trainer.slices = s.whole("train.slices", default_slices(batch), 1, batch);
  if (job.model.norm == Norm::kBatch && batch < 2)
    throw s.error("train.batch", "must be 2 or more for model.norm = \"batch\"");
  job.async = s.choice("train.mode", 0, Names{"sync", "async"}) == 1;
  if (job.async && s.has("train.staleness"))
    job.staleness = s.whole("train.staleness", {}, 0, limits::kSteps);
  if (!job.is(WorkerKind::kScript)) {
    job.precision = static_cast<Precision>(s.choice("train.precision", 0, kPrecisionNames));
    job.narrow_wire = s.choice("train.wire", 0, Names{"f32", "bf16"}) == 1;
  }
  const auto if_synchronous = [&](const char* key, uint64_t most) {
    const uint64_t value = !job.async || s.has(key) ? s.whole(key, 0, 0, most) : 0;
    if (job.async && value > 0) throw s.error(key, "needs train.mode = \"sync\"");
    return value;
  };
  if (job.is(WorkerKind::kNative)) job.trainer.delay = if_synchronous("train.delay", 1);
  job.spares = if_synchronous("cluster.spares", limits::kWorkers - 1);
  parse_warm_start(s, job);
  if (!job.is(WorkerKind::kScript)) {
    parse_validation(s, job);
    if (s.has("cluster.eval_device")) job.eval_device = device(s, "cluster.eval_device");
  }
  job.checkpoint.every_epochs = s.whole("checkpoint.every_epochs", 0, 0, limits::kSteps);
  job.checkpoint.deltas = s.has("checkpoint.deltas") && s.flag("checkpoint.deltas", false);
}

// Parses the keys that every kind of job has, including one of scripts in lockstep.
void parse_supervision(Settings& s, Job& job) {
  CheckpointOptions& checkpoint = job.checkpoint;
  checkpoint.every_steps = s.whole("checkpoint.every_steps", 0, 0, limits::kSteps);
  const bool counted = checkpoint.every_steps > 0 || checkpoint.every_epochs > 0;
  checkpoint.every = parse_seconds(s, "checkpoint.every_seconds", counted ? 0 : 600);
  checkpoint.keep = s.whole("checkpoint.keep", 3, 1, limits::kSteps);

  job.deadlines = {
      parse_seconds(s, "cluster.start_seconds", 60), parse_seconds(s, "cluster.suspect_seconds", 2),
      parse_seconds(s, "cluster.heartbeat_seconds", 15),
      parse_seconds(s, "cluster.stall_seconds", 600), parse_seconds(s, "cluster.nccl_seconds", 60)};
  job.max_restarts = s.whole("cluster.max_restarts", 10, 0, limits::kSteps);
  job.server_memory = parse_size(s, "cluster.server_memory");
  job.server_device = device(s, "cluster.server_device");
  if (s.has("cluster.spill")) job.spill = s.text("cluster.spill", {});
  if (!job.spill.empty() && job.server_device.cuda)
    throw s.error("cluster.spill", "is for tables on the host, and not with cluster.server_device");
  job.gpu_table_memory = parse_size(s, "cluster.gpu_table_memory");
  if (s.has("cluster.key_file")) job.key_file = s.text("cluster.key_file", {});
  job.encrypt = s.flag("cluster.encrypt", true);
  job.shared_memory = s.flag("cluster.shared_memory", true);
  job.monitor = parse_monitoring(s);
  job.resolved = s.resolved();
  job.unused = s.unused();
}

std::vector<std::string> compare(const SettingMap& one, const SettingMap& other,
                                 bool (*may_differ)(const std::string&), const char* first,
                                 const char* second) {
  std::vector<std::string> changes;
  SettingMap both = one;
  both.insert(other.begin(), other.end());
  for (const auto& entry : both) {
    const std::string& key = entry.first;
    const auto items = [&](const SettingMap& map) {
      return map.contains(key) ? map.at(key).items : std::vector<Scalar>();
    };
    const auto shown = [&](const SettingMap& map) {
      return map.contains(key) ? to_string(map.at(key)) : "unset";
    };
    if (!may_differ(key) && items(one) != items(other)) {
      changes.push_back(
          fmt::format("{} {} {} {} {}", key, first, shown(one), second, shown(other)));
    }
  }
  return changes;
}

}  // namespace

Millis parse_seconds(Settings& s, const std::string& key, double fallback) {
  return Millis(static_cast<int64_t>(std::ceil(1000 * s.number(key, fallback, {0, 1e9}))));
}

size_t parse_size(Settings& s, const std::string& key, int64_t fallback) {
  const std::string text = fmt::format("{}", fmt::join(s.texts(key, {fallback}), ", "));
  double number = -1;
  std::string_view unit(std::from_chars(text.data(), text.data() + text.size(), number).ptr);
  if (unit.starts_with(' ')) unit.remove_prefix(1);
  constexpr std::array<std::pair<std::string_view, double>, 9> kUnits = {{{"", 1},
                                                                          {"KB", 1e3},
                                                                          {"MB", 1e6},
                                                                          {"GB", 1e9},
                                                                          {"TB", 1e12},
                                                                          {"KiB", 0x1p10},
                                                                          {"MiB", 0x1p20},
                                                                          {"GiB", 0x1p30},
                                                                          {"TiB", 0x1p40}}};
  for (const auto& [name, size] : kUnits) {
    if (unit == name && number >= 0 && number * size < 0x1p63)
      return static_cast<size_t>(number * size);
  }
  throw s.error(key, "takes bytes, or a size such as \"512MB\" or \"8GiB\", not " + quote(text));
}

std::span<const std::string> job_keys() {
  static const std::vector<std::string> keys = [] {
    std::vector<std::string> all = {"seed"};
    const auto add = [&](const std::string& table, const auto& names) {
      for (const auto& name : names) all.push_back(fmt::format("{}.{}", table, name));
    };
    add("data", data_keys());
    add("model", model_keys());
    add("tasks.*", Names{"label", "loss", "weight", "given", "positive", "classes", "class_names"});
    add("eval", Names{"metrics", "group", "by", "candidates", "exclude_seen", "window"});
    for (const std::string& key : optimizer_keys()) all.push_back(key);
    for (const std::string& key : table_keys()) all.push_back(key);
    add("train", Names{"epochs", "steps", "batch", "slices", "mode", "staleness", "precision",
                       "wire", "threads", "init_from", "init_skip", "init_last", "eval_every_steps",
                       "eval_every_epochs", "early_stopping", "early_stopping_metric",
                       "early_stopping_delta"});
    add("train", Names{"init_refit", "replay", "delay"});
    add("publish",
        Names{"to", "every_steps", "every_seconds", "hold_back", "tolerance", "hold_seconds"});
    add("checkpoint", Names{"every_steps", "every_epochs", "every_seconds", "keep", "deltas"});
    add("cluster", Names{"start_seconds", "suspect_seconds", "max_restarts", "heartbeat_seconds",
                         "stall_seconds", "nccl_seconds", "server_memory", "spill", "server_device",
                         "gpu_table_memory", "eval_device", "key_file", "encrypt", "shared_memory",
                         "metrics", "token_file", "tensorboard", "trace", "spares"});
    return all;
  }();
  return keys;
}

Job parse_job(SettingMap settings) {
  Job job;
  for (const auto& [key, setting] : settings) {
    if (!setting.optional) job.given[key] = setting.origin;
  }
  Settings s(std::move(settings));
  s.allow_only(job_keys());
  job.seed = job.trainer.seed = s.whole("seed", 0, 0, INT64_MAX);
  if (s.has("model.type") && s.text("model.type", {}) == "script") {
    parse_for_script(s, job);
  } else {
    parse_data(s, job);
    parse_model(s, job);
  }
  job.tables = parse_tables(s);
  job.optimizers =
      parse_optimizers(s, !job.is(WorkerKind::kScript) && job.model.type != ModelType::kLinear &&
                              job.model.type != ModelType::kProgram);
  parse_train(s, job);
  parse_follow(s, job);
  parse_publish(s, job);
  parse_supervision(s, job);
  return job;
}

Job parse_lockstep_job(SettingMap settings) {
  Settings s(std::move(settings));
  s.allow_only(job_keys());
  Job job;
  job.worker_kind = WorkerKind::kLockstep;
  parse_warm_start(s, job);
  parse_supervision(s, job);
  return job;
}

void refuse_unused_keys(const Job& job) {
  if (!job.unused.empty()) throw InputError("{}; remove the key", job.unused[0]);
}

std::vector<Path> data_files(const Job& job) {
  std::vector<Path> all;
  for (const DataFiles* side : {&job.train_files, &job.valid_files, &job.candidate_files}) {
    all.insert(all.end(), side->files.begin(), side->files.end());
    all.insert(all.end(), side->label_files.begin(), side->label_files.end());
  }
  return all;
}

// The data and a program are compared by their content, so their files may move.
bool may_change_on_resume(const std::string& key) {
  const Names prefixes = {"train.steps",
                          "train.epochs",
                          "train.staleness",
                          "train.init_",
                          "train.eval_",
                          "train.early_stopping",
                          "checkpoint.",
                          "cluster.",
                          "data.train",
                          "data.valid",
                          "data.cache",
                          "model.path",
                          "data.max_bad_rows",
                          "eval.",
                          "publish.",
                          "data.settle_seconds",
                          "data.max_wait_seconds",
                          "data.spool_size"};
  if (key.ends_with(".decay_steps")) return true;
  if (key.starts_with("tables.")) return names_bound(key);
  return key != "data.valid_fraction" && key != "data.valid_by" && key != "data.valid_from" &&
         std::any_of(prefixes.begin(), prefixes.end(),
                     [&](std::string_view prefix) { return key.starts_with(prefix); });
}

std::vector<std::string> changes_to_training(const Job& before, const Job& now) {
  // A file of vectors is read only as the run begins, and may have moved with it since.
  const auto without_folders = [](SettingMap settings) {
    for (auto& [key, setting] : settings) {
      if (names_vectors(key))
        setting.items = {Path(std::get<std::string>(setting.items.at(0))).filename().string()};
    }
    return settings;
  };
  return compare(without_folders(before.resolved), without_folders(now.resolved),
                 may_change_on_resume, "was", "and is now");
}

std::vector<std::string> differences(const SettingMap& theirs, const SettingMap& ours) {
  const auto is_ones_own = [](const std::string& key) { return key.starts_with("cluster."); };
  return compare(theirs, ours, is_ones_own, "is", "there, and here");
}

}  // namespace oarlock
