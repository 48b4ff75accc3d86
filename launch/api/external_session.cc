#include "launch/api/external_session.h"

#include <csignal>

#include "common/core/text.h"
#include "common/formats/checkpoint_folder.h"
#include "launch/api/script_checkpoints.h"
#include "launch/api/start.h"
#include "launch/config/job_file.h"
#include "launch/runtime/note_client.h"

namespace oarlock {
namespace {

constexpr Millis kStatusEvery{1000};
// The end of an epoch gets a checkpoint if the last is at least this old, and older than this many
// times the time that it took.
constexpr Millis kShortestEpochs{5000};
constexpr int kEpochsPerSaveTime = 20;

CheckpointOptions checkpoint_options(const std::vector<std::string>& overrides,
                                     const std::optional<Setup>& setup) {
  const SettingMap settings = read_overrides(overrides);
  for (const auto& [key, setting] : settings) {
    if (!key.starts_with("checkpoint.") || key == "checkpoint.every_epochs") {
      throw InputError(
          "`set` takes checkpoint.every_steps, checkpoint.every_seconds and checkpoint.keep, not "
          "{}",
          quote(key));
    }
  }
  CheckpointOptions own = parse_lockstep_job(settings).checkpoint;
  if (!setup) return own;
  const CheckpointOptions usual = parse_lockstep_job({}).checkpoint;
  const CheckpointOptions& given = setup->job.checkpoint;
  if (given.every_steps != usual.every_steps || given.every != usual.every) {
    own.every_steps = given.every_steps;
    own.every = given.every;
  }
  if (given.keep != usual.keep) own.keep = given.keep;
  return own;
}

Program external_program(const ExternalOptions& options, uint64_t seed) {
  Program program(seed);
  for (const DenseSpec& spec : options.specs.dense)
    program.parameter(spec.name, spec.shape, {}, spec.assigned);
  for (const TableSpec& spec : options.specs.tables) program.table(spec);
  if (program.nodes().empty()) throw InputError("the model has no parameters and no tables");
  program.set_optimizer(with_own_dense_optimizer(options.table_optimizer));
  return program;
}

// The program of the newest checkpoint whose manifest can be read.
std::optional<Program> saved_program(const Path& run) {
  const CheckpointFolder folder(run);
  for (const uint64_t number : folder.steps()) {
    try {
      return program_from_json(read_manifest(folder.finished(number)).program, run.string());
    } catch (const InputError&) {
      continue;  // The search for a resume point reports it.
    }
  }
  return std::nullopt;
}

}  // namespace

ExternalSession::ExternalSession(ExternalOptions options)
    : options_(std::move(options)),
      launched_(launched_as()),
      setup_(launched_ ? std::optional(setup_for(*launched_)) : std::nullopt),
      checkpoints_(checkpoint_options(options_.overrides, setup_)),
      program_(external_program(options_, options_.specs.seed)),
      pool_(options_.threads),
      gradient_(options_.specs, {}, true) {
  optimizers_of(program_.optimizer());  // A mistake there must not use up the run folder.
  if (launched_) {
    options_.run = launched_->run;
  } else {
    claim_.emplace(options_.run, options_.resume);
  }
  options_.run = absolute_path(options_.run);
  if (claim_) status_file_.emplace(status_path(run()));
  had_checkpoints_ = !CheckpointFolder(run()).steps().empty();
  if (const std::optional<Program> saved = saved_program(run())) {
    program_ = external_program(options_, saved->specs().seed);
    if (program_to_json(program_) != program_to_json(*saved)) {
      refuse(fmt::format(
          "cannot resume {}: the model's parameters or its tables' optimizer are not the run's; "
          "start a new run from it with oarlock.torch.load",
          run().string()));
    }
  }
  if (launched_) {
    join();
  } else {
    service_ = make_local_service(program_, nullptr, pool_);
  }
  load_resume_point();
  if (claim_) claim_->keep();
  report("running");
}

ExternalSession::~ExternalSession() = default;

void ExternalSession::refuse(const std::string& message) const {
  if (launched_) refuse_launch(message);
  throw InputError("{}", message);
}

void ExternalSession::join() {
  if (!claim_rank(*launched_))
    throw InputError("a worker of `oarlock launch` can train only one model");
  NoteClient client(*launched_);
  if (const auto reason = client.read(notes::kBar)) refuse(*reason);
  if (!setup_->job.init_from.empty()) {
    refuse(
        "--init-from does not reach a script's own optimizer; call oarlock.torch.load before "
        "you make the Optimizer");
  }
  // The servers go by this note, which is there already if the scripts have been started again.
  std::string posted;
  const auto adopt_seed = [&] {
    const std::optional<std::string> text = client.read(notes::kProgram);
    if (!text) return;
    const Program first = program_from_json(*text, "worker 0's program");
    posted = program_to_json(first);
    program_ = external_program(options_, first.specs().seed);
  };
  adopt_seed();
  service_ = make_cluster_service(program_, *setup_, *launched_, pool_, [this] {
    if (is_ending_) show_progress();
    options_.poll();
  });
  adopt_seed();
  if (program_to_json(program_) != posted) {
    throw InputError("{} has other parameters, tables or `tables` than worker 0",
                     to_string(launched_->node));
  }
}

void ExternalSession::load_resume_point() {
  if (is_first()) {
    Log log;
    try {
      resume_point_ = find_script_resume_point(run(), log, [this] {
        show_progress();
        options_.poll();
      });
    } catch (const InputError& error) {
      refuse(error.what());
    }
  }
  const std::string number =
      service_->broadcast(resume_point_ ? std::to_string(*resume_point_) : "");
  if (number.empty()) return;
  const Checkpoint checkpoint(CheckpointFolder(run()).finished(std::stoull(number)));
  script_state_ = read_script_state(checkpoint.folder());
  service_->load(checkpoint, true, {});
  step_ = checkpoint.manifest().step;
}

void ExternalSession::read(std::span<const Lookup> lookups, bool training) {
  show_progress();
  ExternalLookups& exchange = gradient_.lookups();
  const Purpose purpose = training ? Purpose::kTrainingRows : Purpose::kScoringRows;
  exchange.hand_out(lookups, service_->read(exchange.ids_of(lookups), purpose), &pool_);
}

int ExternalSession::stop_signal() {
  return signal_ == 0 && service_->is_stopping() ? SIGTERM : signal_.load();
}

bool ExternalSession::is_late_for_save(Millis period) const {
  return checkpoints_.every.count() > 0 && steady_now() - saved_at_ >= period;
}

bool ExternalSession::train(size_t slices, uint64_t fingerprint, double clip_norm,
                            uint64_t samples) {
  const bool counted = checkpoints_.every_steps > 0 && (step_ + 1) % checkpoints_.every_steps == 0;
  // Worker 0 alone decides, so that it knows at the save whether that is the last.
  const bool save =
      is_first() && (counted || stop_signal() != 0 || is_late_for_save(checkpoints_.every));
  const CommitDecision decision =
      service_->train(gradient_.take_pushes(), {step_, slices, fingerprint, clip_norm, save});
  service_->require_running();
  if (!decision.apply)
    throw NotFinite("the gradient is not finite in step {}, counting from 1, which was not applied",
                    step_ + 1);
  ++step_;
  samples_ += samples;
  if (steady_now() - reported_at_ >= kStatusEvery) report("running");
  return decision.save;
}

bool ExternalSession::ends_epoch() {
  const Millis period = std::max(kShortestEpochs, save_time_ * kEpochsPerSaveTime);
  const bool due = stop_signal() != 0 || is_late_for_save(std::min(period, checkpoints_.every));
  return !service_->broadcast(due ? "save" : "").empty();
}

bool ExternalSession::ends_script(bool has_changed) {
  is_ending_ = true;
  const bool changed = !service_->broadcast(has_changed ? "changed" : "").empty();
  is_ending_ = false;
  return changed;
}

int ExternalSession::save(std::string_view script_state, bool can_repeat) {
  if (claim_) claim_->require_folder();
  if (!launched_ && !claim_) throw InputError("the optimizer has been closed");
  const Millis began = steady_now();
  SaveOptions options{.keep = checkpoints_.keep, .script_state = script_state};
  if (script_state.empty() && resume_point_) options.spared = {*resume_point_};
  service_->save(run(),
                 {.step = step_,
                  .data_fingerprint = fingerprint_of_state(script_state, can_repeat),
                  .program = program_to_json(program_)},
                 options);
  if (is_first() && !script_state.empty()) resume_point_ = CheckpointFolder(run()).steps().at(0);
  saved_at_ = steady_now();
  save_time_ = saved_at_ - began;
  return std::stoi(service_->broadcast(std::to_string(stop_signal())));
}

void ExternalSession::request_stop(int signal) {
  signal_ = signal;
  if (Mailbox* mailbox = service_->mailbox()) mailbox->set_signal(signal);
}

void ExternalSession::show_progress() {
  if (Mailbox* mailbox = service_->mailbox()) ++mailbox->progress_counter();
}

void ExternalSession::report(const std::string& state) {
  reported_at_ = steady_now();
  if (!claim_) return;
  try {
    claim_->require_folder();
    const Status status{.state = state, .step = step_, .samples = samples_, .workers = 1};
    status_file_->replace(status_to_json(status) + "\n");
  } catch (const Error&) {
    // The status is only a report. If the cause lasts, the next checkpoint names it.
  }
}

void ExternalSession::release(const std::string& state) {
  report(state);
  status_file_.reset();
  claim_.reset();
}

}  // namespace oarlock
