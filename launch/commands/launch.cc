#include "common/core/limits.h"
#include "common/core/storage/storage.h"
#include "common/formats/checkpoint_folder.h"
#include "common/formats/history.h"
#include "launch/commands/hosts.h"
#include "launch/config/job_file.h"
#include "launch/run/call_log.h"
#include "launch/run/generations.h"
#include "launch/run/job_source.h"
#include "launch/run/prepare.h"
#include "launch/run/script_notes.h"
#include "launch/runtime/supervised_run.h"

namespace oarlock {
namespace {

// Clears a failed run that has not trained, since a script with a mistake near its top should not
// use up the folder. A checkpoint made from --init-from stays: it may be the only copy of that
// model by now.
void clear_if_untrained(const Setup& setup) {
  const CheckpointFolder folder(setup.run);
  const std::vector<uint64_t> saved = folder.steps();
  if (!saved.empty() && (saved[0] > 0 || setup.lockstep() || !setup.job.init_from.empty())) return;
  for (const Path& path :
       {script_folder(setup.run), generations_path(setup.run), call_log_path(setup.run),
        history_path(setup.run), setup_path(setup.run), folder.path()}) {
    remove_tree(path);
  }
}

// The newest of the checkpoints' manifests that can be read.
std::optional<Manifest> latest_manifest(const CheckpointFolder& folder) {
  for (const uint64_t number : folder.steps()) {
    try {
      return read_manifest(folder.finished(number));
    } catch (const NewerFormat&) {
      throw;
    } catch (const InputError&) {
      continue;  // Whoever chooses the checkpoint to resume from reports it.
    }
  }
  return std::nullopt;
}

// Sets the setup's first step. Returns whether a job file trained the run: a script that declares
// its job chooses the checkpoint itself, and for a session that is done here.
bool choose_start(Setup& setup, Log& log, const Poll& poll) {
  const CheckpointFolder folder(setup.run);
  setup.has_start = !setup.job.init_from.empty() || !folder.steps().empty();
  if (folder.steps().empty()) return false;
  std::optional<Manifest> manifest = latest_manifest(folder);
  const bool has_job = manifest && manifest->job != "null";
  if (!has_job && manifest &&
      optimizers_of(program_from_json(manifest->program, setup.run.string()).optimizer())
          .scripts_save()) {
    setup.has_start = false;  // The scripts load their checkpoint themselves.
    return false;
  }
  if (!has_job) {
    if (path_exists(setup_path(setup.run))) keep_warm_start(read_setup(setup.run).job, setup.job);
    const std::unique_ptr<SavedModel> from = newest_sound_checkpoint(
        setup.run, [&](const std::string& text) { log.warning(text); }, poll);
    for (const uint64_t number : folder.steps()) {
      if (folder.finished(number) == from->checkpoint.folder()) break;
      folder.set_aside(number);
    }
    manifest = from->checkpoint.manifest();
    log.info(fmt::format("resuming from step {}", manifest->step));
  }
  setup.first_step = manifest->step;
  setup.first_samples = manifest->samples;
  return has_job;
}

// Why a session could not do what was asked, though a script that declares a job might.
std::optional<std::string> reason_against_sessions(const Setup& setup, bool has_job) {
  if (has_job) {
    return fmt::format(
        "a job file trained {}, so an Executor cannot resume it; launch into another --out, with "
        "--init-from this one",
        setup.run.string());
  }
  if (setup.replicas > 1) return "--replicas is for scripts that use connect, not an Executor";
  if (setup.job.unused.empty()) return std::nullopt;
  return setup.job.unused[0] + ", since an Executor trains as its script says; remove the key";
}

// What a resume puts back if it turns out to be refused.
class EarlierRun {
 public:
  explicit EarlierRun(const Path& run) : run_(run) {
    if (path_exists(setup_path(run))) setup_ = read_file(setup_path(run), limits::kHeaderBytes);
    const std::vector<uint64_t> saved = CheckpointFolder(run).steps();
    if (!saved.empty()) newest_ = saved[0];
  }

  // Puts the earlier setup back. Returns false, instead, if there was no checkpoint or there is a
  // new one.
  bool restore() const {
    const std::vector<uint64_t> saved = CheckpointFolder(run_).steps();
    if (saved.empty() || saved[0] != newest_) return false;
    if (setup_) write_file(setup_path(run_), *setup_, Durability::kSurvivesPowerLoss);
    return true;
  }

 private:
  Path run_;
  std::optional<std::string> setup_;
  std::optional<uint64_t> newest_;
};

void run_scripts(const RunArguments& arguments, const Setup& setup, const EarlierRun& earlier,
                 RunClaim& claim, Hosts& hosts, Supervisor& supervisor, Log& log) {
  SupervisedRun run(arguments.run, setup, {}, 1, log);
  int signal = 0;
  try {
    signal = run.run(supervisor, [&] { return hosts.start(setup); });
  } catch (const Error&) {
    const std::optional<std::string> refusal = hosts.notes().read(notes::kRefusal);
    const bool refused = refusal || (run.setup().lockstep() && !run.started());
    const bool is_ours = run.owns_folder();
    if (!is_ours || !refused || is_claimed(setup.run, setup.generation + 1) || !earlier.restore()) {
      claim.keep();
      if (is_ours) clear_if_untrained(run.setup());
    }
    if (refusal) throw InputError("{}", *refusal);
    throw;
  } catch (...) {
    claim.keep();
    throw;
  }
  const bool lockstep = run.setup().lockstep();
  if (run.started() || !lockstep || !earlier.restore()) claim.keep();
  const Outcome outcome = run.conclude(signal, [&] { hosts.poll(); });
  if (run.started() || !lockstep) {
    const CheckpointFolder folder(setup.run);
    const std::vector<uint64_t> saved = folder.steps();
    if (saved.empty() || read_manifest(folder.finished(saved[0])).step != outcome.step) {
      throw Error("the scripts ended in the middle of step {}, so it could not be saved",
                  outcome.step + 1);
    }
    if (lockstep && signal == 0) log_end_of_scripts(setup.run, outcome.step, outcome.samples);
    log.info(fmt::format("saved step {} in {}", outcome.step, arguments.run.string()));
  } else if (signal == 0) {
    log.warning(
        "the command made no Executor for a program with an optimizer and trained no job, so "
        "nothing was saved");
  }
  if (signal != 0) throw Interrupted{signal};
}

}  // namespace

Job launch_job(const TrainArguments& arguments) {
  const std::vector<std::string> overrides = all_overrides(arguments);
  for (const std::string& text : overrides) require_utf8(text, "--set");
  return parse_lockstep_job(arguments.job.empty() ? read_overrides(overrides)
                                                  : read_job_file(arguments.job, overrides));
}

void launch_command(const TrainArguments& arguments, const std::vector<std::string>& command,
                    Log& log) {
  if (command.empty())
    throw InputError("launch needs a command after --, such as: -- python train.py");
  for (const std::string& word : command) require_utf8(word, "the command");
  Supervisor supervisor;
  const Job job = launch_job(arguments);
  check_layout(arguments.servers, arguments.replicas);
  RunClaim claim(arguments.run, arguments.resume);
  Hosts hosts(arguments, job, command, supervisor, log);
  hosts.run_and_notify([&] {
    require_metrics_address(job);
    Setup setup{new_run_spec(arguments.run, job), hosts.deployment()};
    setup.overrides = all_overrides(arguments);
    // Only the script names its job file, and it has to tell what has been edited there since.
    setup.job.source = recorded_source(setup.run);
    setup.worker_threads = threads_for(arguments.threads, setup.workers);
    setup.server_threads = threads_for(arguments.threads, setup.servers * setup.replicas);
    const bool has_job = choose_start(setup, log, [&] { hosts.poll(); });
    const EarlierRun earlier(setup.run);
    remove_tree(script_folder(setup.run));
    begin_run(setup);
    make_folder(script_folder(setup.run));
    if (const auto reason = reason_against_sessions(setup, has_job))
      hosts.notes().post(notes::kBar, *reason);
    run_scripts(arguments, setup, earlier, claim, hosts, supervisor, log);
  });
}

}  // namespace oarlock
