#include "launch/run/prepare.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "common/core/limits.h"
#include "common/core/option_names.h"
#include "common/core/storage/storage.h"
#include "common/formats/checkpoint_folder.h"
#include "common/formats/history.h"
#include "launch/config/job_file.h"
#include "launch/run/coordinator_info.h"
#include "launch/run/generations.h"
#include "launch/run/idle_keys.h"
#include "launch/run/monitor_files.h"
#include "launch/run/privacy.h"
#include "launch/run/resize.h"
#include "worker/data/rows.h"
#include "worker/graph/checks.h"
#include "worker/graph/layers.h"
#include "worker/graph/retrieval.h"
#include "worker/models/tasks.h"

namespace oarlock {
namespace {

namespace fs = std::filesystem;

bool holds_run(const Path& run) {
  return path_exists(setup_path(run)) || !CheckpointFolder(run).steps().empty();
}

const Path& refuse_strangers_files(const Path& run, bool is_new_or_ours) {
  refuse_unknown_url(run);
  require_utf8(absolute_path(run).string(), fmt::format("the path of {}", option_name("--out")));
  if (is_new_or_ours) return run;
  std::vector<Path> paths = monitor_files(run);
  paths.insert(paths.begin(), {status_path(run), script_folder(run), generations_path(run),
                               resize_path(run), history_path(run), coordinator_info_path(run),
                               key_path(run), stream_folder(run), CheckpointFolder(run).path()});
  for (const Path& path : paths) {
    if (!path_exists(path)) continue;
    throw InputError("{} is in the way, and is not from a run; choose another {}", path.string(),
                     option_name("--out"));
  }
  return run;
}

uint64_t steps_of(const Job& job, uint64_t steps_per_epoch) {
  if (job.follow) return job.steps > 0 ? job.steps : limits::kSteps;
  if (job.epochs > limits::kSteps / steps_per_epoch) {
    throw InputError("train.epochs: {} epochs of {} steps pass the limit of {} steps", job.epochs,
                     steps_per_epoch, limits::kSteps);
  }
  return job.steps > 0 ? job.steps : job.epochs * steps_per_epoch;
}

void require_rate_to_the_end(const Job& job, const ParameterSpecs& specs, uint64_t steps) {
  if (steps == limits::kSteps && job.follow)
    return;  // A rate that decays for ever is the user's choice.
  const std::string key = spent_schedule(job.optimizers, specs, steps);
  if (key.empty()) return;
  throw InputError(
      "{}: the schedule brings the rate to 0 before step {}, where the run ends, so its last steps "
      "would learn nothing; raise it, or shorten the run",
      key, steps);
}

// Sets aside the damaged checkpoints after `step`, down to one that is sound, whose manifest it
// returns. A coordinator whose lock was deleted goes on saving until a generation is claimed.
std::optional<Manifest> clear_up_after(const Path& run, uint64_t step) {
  const CheckpointFolder folder(run);
  folder.remove_pending();
  folder.remove_parts();
  if (!is_url(run)) fs::create_directory(folder.path());
  for (const uint64_t newer : folder.steps()) {
    if (newer <= step) break;
    try {
      return SavedModel(folder.finished(newer)).checkpoint.manifest();
    } catch (const NewerFormat&) {
      throw;
    } catch (const InputError&) {
      folder.set_aside(newer);
    }
  }
  return std::nullopt;
}

void require_same_warm_start(const Job& before, const Job& now) {
  if (now.init_from.empty()) return;
  if (before.init_refit != now.init_refit) {
    throw InputError("train.init_refit applies as a run begins, so it cannot change on {}",
                     option_name("--resume"));
  }
  // The run and its warm start's model may have been moved together.
  const bool moved =
      !path_exists(before.init_from) && before.init_from.filename() == now.init_from.filename();
  if ((before.init_from == now.init_from || moved) && before.init_skip == now.init_skip &&
      before.init_last == now.init_last) {
    return;
  }
  throw InputError(
      "the run began from {}, so {} cannot carry out this {} (train.init_from), {} or {}; leave "
      "them as they were, or start from {} in another {}",
      before.init_from.empty() ? "no model" : before.init_from.string(), option_name("--resume"),
      option_name("--init-from"), option_name("--init-skip"), option_name("--last"),
      now.init_from.string(), option_name("--out"));
}

}  // namespace

RunClaim::RunClaim(const Path& run, bool resume)
    : run_(run),
      made_folder_(!path_exists(run)),
      was_ours_(path_exists(RunLock::path(run)) || holds_run(run)),
      lock_(refuse_strangers_files(run, made_folder_ || was_ours_)) {
  if (holds_run(run) && !resume) {
    throw InputError("{} already holds a run; add {} to continue it, or choose another {}",
                     run.string(), option_name("--resume"), option_name("--out"));
  }
  for (const Path& folder : {run / "cache", stream_folder(run)}) {
    if (was_ours_) try_briefly([&] { storage_of(run).abandon_uploads(folder / ""); });
  }
  if (!path_exists(status_path(run))) return;
  // With our lock held, a killed job's last report would pass for ours.
  Status starting;
  try {
    earlier_status_ = read_status(run);
    starting = {.step = earlier_status_->step,
                .steps = earlier_status_->steps,
                .samples = earlier_status_->samples};
  } catch (const InputError&) {
    // The status is only a report, and a run resumes without it.
  }
  write_status(run, starting);
}

void RunClaim::require_folder() const {
  if (!lock_.is_lost()) return;
  throw Error("the run folder {} was removed or {}", run_.string(),
              is_url(run_) ? "taken over" : "moved");
}

// The failure that brought us here is the one to report. At worst the run then reads as killed.
RunClaim::~RunClaim() {
  if (lock_.is_lost()) return;  // What is there now is another job's.
  if (earlier_status_) try_briefly([this] { write_status(run_, *earlier_status_); });
  try_briefly([this] { clear_unless_begun(); });
}

void RunClaim::clear_unless_begun() const {
  if (path_exists(setup_path(run_)) || path_exists(CheckpointFolder(run_).path())) return;
  const std::vector<Path> monitored = monitor_files(run_);
  for (const Path& path : monitored) remove_file(path);
  for (const Path& path : {generations_path(run_), script_folder(run_), stream_folder(run_),
                           status_path(run_), coordinator_info_path(run_), key_path(run_)}) {
    remove_tree(path);
  }
  if (is_url(run_)) return;  // Only its own conditional writes may change a Lease.
  remove_file(RunLock::path(run_));
  // Folders go only if they are empty.
  for (const Path& path : monitored) {
    if (path != trace_path(run_)) rmdir(path.parent_path().c_str());
  }
  if (!made_folder_) return;
  rmdir((run_ / "cache").c_str());
  rmdir(run_.c_str());
}

Job job_of(const Manifest& manifest) {
  if (manifest.job == "null")
    throw InputError("an Executor trained that run, so it has no job to continue");
  return parse_job(settings_from_json(manifest.job));
}

Optimizers optimizers_of(const Manifest& manifest, const Program& program) {
  return manifest.job != "null" ? job_of(manifest).optimizers : optimizers_of(program.optimizer());
}

bool servers_verify(const Path& run, const Job& job) {
  return is_url(run) && job.is(WorkerKind::kNative) && !job.follow && !job.publish &&
         !job.evaluation.keeps_best;
}

std::unique_ptr<SavedModel> newest_sound_checkpoint(
    const Path& run, const std::function<void(const std::string&)>& warn, const Poll& poll,
    Verify verify) {
  const CheckpointFolder folder(run);
  const std::vector<uint64_t> steps = folder.steps();
  std::unique_ptr<SavedModel> model;
  for (size_t i = 0; i < steps.size() && !model; ++i) {
    try {
      const Path path = folder.finished(steps[i]);
      model = verify == Verify::kAll ? std::make_unique<SavedModel>(path, poll)
                                     : std::make_unique<SavedModel>(Checkpoint(path));
    } catch (const NewerFormat&) {
      throw;
    } catch (const InputError& error) {
      // A coordinator that is about to be replaced may have pruned it for a newer one.
      if (std::ranges::count(folder.steps(), steps[i]) == 0)
        return newest_sound_checkpoint(run, warn, poll, verify);
      if (i + 1 == steps.size()) {
        throw InputError("{}, and there is no earlier checkpoint to resume from", error.what());
      }
      warn(fmt::format("{}; using the checkpoint before it, of step {}", error.what(),
                       steps[i + 1]));
    }
  }
  return model;
}

std::unique_ptr<SavedModel> find_resume_point(const Path& run, const Job& job,
                                              const std::function<void(const std::string&)>& warn,
                                              const Poll& poll, Verify verify) {
  std::unique_ptr<SavedModel> model = newest_sound_checkpoint(run, warn, poll, verify);
  if (!model) return nullptr;
  const std::vector<std::string> changes =
      changes_to_training(job_of(model->checkpoint.manifest()), job);
  if (!changes.empty()) {
    throw InputError("cannot resume {} with a different job: {}", run.string(), changes[0]);
  }
  return model;
}

void keep_warm_start(const Job& before, Job& job) {
  require_same_warm_start(before, job);
  job.init_from = before.init_from;
  for (const char* key :
       {"train.init_from", "train.init_skip", "train.init_last", "train.init_refit"}) {
    job.resolved.erase(key);
    if (before.resolved.contains(key)) job.resolved[key] = before.resolved.at(key);
  }
}

RunSpec new_run_spec(const Path& run, const Job& job) {
  return {.run = absolute_path(run),
          .generation = next_generation(run),
          .job = job,
          .overrides = job.source.overrides};
}

void require_own_model(const Job& job) {
  if (job.is(WorkerKind::kScript))
    throw InputError("model.type: a script has to run this job; see `oarlock launch`");
}

namespace {

Program stored_program(const Job& job, const Schema& schema) {
  Program program = load_program(job.program);
  if (!job.data.tasks.empty()) {
    fit_to_tasks(program, job.data.tasks);
    return program;
  }
  if (schema.rules != ReadingRules::kVerbatim && !has_clear_output(program)) {
    throw InputError(
        "model.path: the program has several loss functions of its label, so it is not clear which "
        "scores are to be served; call set_output before saving it");
  }
  if (job.retrieves() && !retrieval_of(program))
    throw InputError("model.negatives: the program's loss is not one sampled softmax");
  return with_output(std::move(program), job.program);
}

}  // namespace

Program program_for(const Job& job, const Schema& schema) {
  const bool stored = job.model.type == ModelType::kProgram;
  Program program = stored ? stored_program(job, schema) : build_model(job.model, schema, job.seed);
  const Binding binding(program, schema);
  // A model that was begun under the earlier rules goes on as it was.
  if (schema.rules == ReadingRules::kVerbatim) return program;
  if (stored) {
    CacheRequest request{job.data, job.train_files};
    request.stall = job.deadlines.stall;
    require_clear_names(program, schema, header_names(request, schema));
    require_trainable(program);
  }
  refuse_idle_keys(job, program, schema, binding);
  return program;
}

RunSpec make_run_spec(const Path& run, const Job& job, const Program& program, uint64_t rows,
                      const std::string& fingerprint, const SavedModel* from, Log& log) {
  RunSpec spec = new_run_spec(run, job);
  spec.rows = rows;
  spec.steps_per_epoch = job.follow ? limits::kSteps : divide_up(rows, job.trainer.batch);
  spec.steps = steps_of(job, spec.steps_per_epoch);
  spec.program = program_to_json(program);
  if (from == nullptr) {
    require_rate_to_the_end(job, program.specs(), spec.steps);
    return spec;
  }

  if ((job.is(WorkerKind::kScript) || job.model.type == ModelType::kProgram) &&
      spec.program != program_to_json(from->program)) {
    throw InputError("cannot resume {}: {} changed", run.string(),
                     job.is(WorkerKind::kScript) ? "the script's parameters have"
                                                 : "the program in model.path has");
  }
  const Manifest& manifest = from->checkpoint.manifest();
  if (manifest.data_fingerprint != fingerprint) {
    throw InputError("cannot resume {}: the rows of {} are not those it was trained on",
                     run.string(), job.train_files.files.empty() ? "the script" : "data.train");
  }
  spec.program = manifest.program;
  spec.first_step = manifest.step;
  spec.first_samples = manifest.samples;
  // A rollback gets to step 0 only by a checkpoint of it, which may hold any values.
  spec.has_start = true;
  spec.prior = manifest.prior;
  spec.job.trainer.coarse_order = manifest.coarse_order;
  const uint64_t planned = steps_of(job_of(manifest), spec.steps_per_epoch);
  if (spec.steps < manifest.step && manifest.step < planned) {
    throw InputError(
        "{} is at step {} of {}, but the job now ends at step {}; set train.steps or train.epochs "
        "as before",
        run.string(), manifest.step, planned, spec.steps);
  }
  if (manifest.step < spec.steps && spec.steps < planned && planned < limits::kSteps) {
    log.warning(
        fmt::format("the run was to have {} steps, and now ends at step {}", planned, spec.steps));
  }
  // A run may always go on to the end that it has been stored with.
  const bool as_stored =
      spec.steps <= planned &&
      !spent_schedule(job_of(manifest).optimizers, program.specs(), planned).empty();
  if (manifest.step < spec.steps && !as_stored) {
    require_rate_to_the_end(job, program.specs(), spec.steps);
  }
  if (job.optimizers.span_run() && manifest.step < spec.steps && spec.steps != planned) {
    log.info(fmt::format("without optimizer.decay_steps, the rate follows the curve for {} steps",
                         spec.steps));
  }
  return spec;
}

void prepare_rollback(const Path& run, uint64_t step) {
  if (const std::optional<Manifest> later = clear_up_after(run, step)) {
    throw Error("another coordinator has saved step {} of {}", later->step, run.string());
  }
}

void begin_run(Setup& setup, const std::function<void()>& write_start) {
  claim_generation(setup.run, setup.generation);
  // Which checkpoint scripts start from is not known until they have declared their job.
  const std::optional<Manifest> later =
      clear_up_after(setup.run, setup.lockstep() ? UINT64_MAX : setup.first_step);
  if (later) {
    if (!changes_to_training(job_of(*later), setup.job).empty() || write_start)
      throw Error("another coordinator has saved step {} of {}", later->step, setup.run.string());
    setup.first_step = later->step;
    setup.first_samples = later->samples;
  }
  keep_private(setup.run, setup.job);
  if (write_start) write_start();
  remove_file(resize_path(setup.run));
  write_setup(setup);
}

}  // namespace oarlock
