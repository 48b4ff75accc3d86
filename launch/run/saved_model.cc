#include "launch/run/saved_model.h"

#include "launch/run/checkpoint_folder.h"
#include "launch/run/history.h"
#include "launch/run/run_lock.h"
#include "launch/run/setup.h"
#include "launch/run/status.h"

namespace oarlock {
namespace {

namespace fs = std::filesystem;

uint64_t best_step(const Path& run, const std::vector<uint64_t>& steps) {
  if (steps.size() == 1) return steps[0];
  const auto unknown = [&](const std::string& cause) {
    return InputError(
        "{}, so the best checkpoint of {} is not known; name a checkpoint, or take the newest with "
        "--last",
        cause, run.string());
  };
  Setup setup;
  try {
    setup = read_setup(run);
  } catch (const InputError& error) {
    const std::string job = read_manifest(CheckpointFolder(run).finished(steps[0])).job;
    if (job == "null" || !settings_from_json(job).contains("train.early_stopping_metric"))
      return steps[0];
    throw unknown(error.what());
  }
  if (!setup.job.evaluation.keeps_best) return steps[0];
  const History history(run, setup.job.evaluation, eval_period(setup));
  if (history.is_damaged() ||
      (history.last_step() == 0 && steps[0] >= setup.steps && !RunLock::is_held(run))) {
    throw unknown(history_path(run).string() + " is damaged or incomplete, which --resume mends");
  }
  return history.final_standing().best.value_or(steps[0]);
}

Path find_checkpoint(const Path& path, Pick pick) {
  refuse_url(path);
  if (fs::exists(manifest_path(path)) || fs::exists(part_path(path, 0))) return path;
  const CheckpointFolder folder(path);
  const std::vector<uint64_t> steps = folder.steps();
  if (!steps.empty())
    return folder.finished(pick == Pick::kLast ? steps[0] : best_step(path, steps));
  if (fs::exists(setup_path(path))) throw InputError("the run {} has no checkpoint", path.string());
  throw InputError("{} {}", path.string(),
                   fs::exists(path) ? "is not a run folder or a checkpoint" : "does not exist");
}

// A live run may prune a checkpoint before we have opened it. Open files outlast that.
Checkpoint open_checkpoint(const Path& path, Pick pick) {
  while (true) {
    const Path folder = find_checkpoint(path, pick);
    try {
      return Checkpoint(folder);
    } catch (const InputError&) {
      if (find_checkpoint(path, pick) == folder) throw;
    }
  }
}

}  // namespace

std::optional<Interruption> find_interruption(const Path& path) {
  const std::vector<uint64_t> steps = CheckpointFolder(path).steps();
  if (steps.empty() || !is_there(setup_path(path)) || RunLock::is_held(path)) return std::nullopt;
  Status status{.state = "interrupted"};
  try {
    status = read_status(path);
  } catch (const InputError&) {
    status.steps = read_setup(path).steps;
  }
  // The length of an Executor's job is known only to its script.
  const std::string of_all = status.steps > 0 ? fmt::format(" of {}", status.steps) : "";
  if (status.state == "finished" || (status.steps > 0 && steps[0] >= status.steps))
    return std::nullopt;
  return Interruption{
      .message = fmt::format("the run {} has not finished ({} at step {}{}), and stands for {}",
                             path.string(), status.state, steps[0], of_all,
                             find_checkpoint(path, Pick::kBest).string()),
      .on_request = status.state == "stopped"};
}

std::optional<std::string> require_orderly_end(const Path& path, Pick pick) {
  const std::optional<Interruption> found =
      pick == Pick::kLast ? std::nullopt : find_interruption(path);
  if (!found) return std::nullopt;
  if (found->on_request) return found->message;
  throw InputError(
      "{}; finish it with --resume, name that checkpoint, or take the newest with --last",
      found->message);
}

SavedModel::SavedModel(const Path& path, const Poll& poll, Pick pick)
    : checkpoint(open_checkpoint(path, pick)),
      program(program_from_json(checkpoint.manifest().program,
                                manifest_path(checkpoint.folder()).string())) {
  checkpoint.verify(poll);
}

Job SavedModel::job() const {
  schema();
  return parse_job(settings_from_json(checkpoint.manifest().job));
}

Schema SavedModel::schema() const {
  if (checkpoint.manifest().schema == "null") {
    throw InputError(
        "a script trained {}, so it does not say how to read data; load it with an Executor",
        checkpoint.folder().string());
  }
  return schema_from_text(checkpoint.manifest().schema);
}

}  // namespace oarlock
