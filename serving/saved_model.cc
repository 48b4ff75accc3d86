#include "serving/saved_model.h"

#include <nlohmann/json.hpp>

#include "common/core/option_names.h"
#include "common/formats/checkpoint_folder.h"
#include "common/formats/history.h"
#include "common/formats/run_file.h"
#include "common/formats/run_lock.h"

namespace oarlock {
namespace {

uint64_t best_step(const Path& run, const std::vector<uint64_t>& steps) {
  if (steps.size() == 1) return steps[0];
  const auto unknown = [&](const std::string& cause) {
    return InputError(
        "{}, so the best checkpoint of {} is not known; name a checkpoint, or take the newest with "
        "{}",
        cause, run.string(), option_name("--last"));
  };
  EvaluationOptions options;
  uint64_t period = 0;
  uint64_t length = 0;
  try {
    read_run_file(setup_path(run), [&](const Json& json) {
      Settings job(settings_from_json(json.at("job").dump()));
      options = parse_evaluation(job);
      period = options.period(std::max<uint64_t>(1, json.at("steps_per_epoch")));
      length = json.at("steps");
    });
  } catch (const InputError& error) {
    const std::string job = read_manifest(CheckpointFolder(run).finished(steps[0])).job;
    if (job == "null" || !settings_from_json(job).contains("train.early_stopping_metric"))
      return steps[0];
    throw unknown(error.what());
  }
  if (!options.keeps_best) return steps[0];
  const History history(run, options, period);
  if (history.is_damaged() ||
      (history.last_step() == 0 && steps[0] >= length && !RunLock::is_held(run))) {
    throw unknown(fmt::format("{} is damaged or incomplete, which training with {} mends",
                              history_path(run).string(), option_name("--resume")));
  }
  return history.final_standing().best.value_or(steps[0]);
}

// A live run may prune a checkpoint before we have opened it. Open files outlast that, but
// those of an object store only once they have been verified.
Checkpoint open_checkpoint(const Path& path, Pick pick, const Poll& poll) {
  while (true) {
    const Path folder = find_checkpoint(path, pick);
    try {
      Checkpoint checkpoint(folder);
      checkpoint.verify(poll);
      return checkpoint;
    } catch (const InputError&) {
      if (find_checkpoint(path, pick) == folder) throw;
    }
  }
}

}  // namespace

Path find_checkpoint(const Path& path, Pick pick) {
  refuse_unknown_url(path);
  if (path_exists(manifest_path(path)) || path_exists(part_path(path, 0))) return path;
  const CheckpointFolder folder(path);
  const std::vector<uint64_t> steps = folder.steps();
  if (!steps.empty())
    return folder.finished(pick == Pick::kLast ? steps[0] : best_step(path, steps));
  if (path_exists(setup_path(path)))
    throw InputError("the run {} has no checkpoint", path.string());
  throw InputError("{} {}", path.string(),
                   path_exists(path) ? "is not a run folder or a checkpoint" : "does not exist");
}

SavedModel::SavedModel(const Path& path, const Poll& poll, Pick pick)
    : SavedModel(open_checkpoint(path, pick, poll)) {}

SavedModel::SavedModel(Checkpoint opened)
    : checkpoint(std::move(opened)),
      program(program_from_json(checkpoint.manifest().program,
                                manifest_path(checkpoint.folder()).string())) {}

Schema SavedModel::schema() const {
  if (checkpoint.manifest().schema == "null") {
    throw InputError(
        "a script trained {}, so it does not say how to read data; load it with an Executor",
        checkpoint.folder().string());
  }
  return schema_from_text(checkpoint.manifest().schema);
}

}  // namespace oarlock
