#include "launch/job/job.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/core/limits.h"
#include "common/core/slices.h"
#include "common/core/text.h"
#include "launch/job/sections.h"

namespace oarlock {
namespace {

constexpr Bounds kSeconds{0, 1e9};

Millis seconds(Settings& s, const std::string& key, double fallback) {
  return Millis(static_cast<int64_t>(std::ceil(1000 * s.number(key, fallback, kSeconds))));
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
  job.async = s.choice("train.mode", 0, Names{"sync", "async"}) == 1;
  if (job.async && s.has("train.staleness"))
    job.staleness = s.whole("train.staleness", {}, 0, limits::kSteps);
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
      seconds(s, "cluster.start_seconds", 60), seconds(s, "cluster.suspect_seconds", 2),
      seconds(s, "cluster.heartbeat_seconds", 15), seconds(s, "cluster.stall_seconds", 600),
      seconds(s, "cluster.nccl_seconds", 60)};
  job.max_restarts = s.whole("cluster.max_restarts", 10, 0, limits::kSteps);
  job.resolved = s.resolved();
  job.warnings = s.unused();
}

// The data and a program are compared by their content, so their files may move.
bool may_change_on_resume(const std::string& key) {
  const Names prefixes = {"train.steps", "train.epochs",     "train.staleness", "checkpoint.",
                          "cluster.",    "data.train",       "data.valid",      "data.cache",
                          "model.path",  "data.max_bad_rows"};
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
    add("data", data_keys());
    add("model", model_keys());
    for (const std::string& key : optimizer_keys()) all.push_back(key);
    add("train", Names{"epochs", "steps", "batch", "slices", "mode", "staleness", "precision"});
    add("checkpoint", Names{"every_steps", "every_epochs", "every_seconds", "keep"});
    add("cluster", Names{"start_seconds", "suspect_seconds", "max_restarts", "heartbeat_seconds",
                         "stall_seconds", "nccl_seconds"});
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
  SettingMap both = before.resolved;
  both.insert(now.resolved.begin(), now.resolved.end());
  for (const auto& entry : both) {
    const std::string& key = entry.first;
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
