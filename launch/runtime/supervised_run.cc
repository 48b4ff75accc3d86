#include "launch/runtime/supervised_run.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "common/core/limits.h"
#include "common/core/option_names.h"
#include "common/core/process.h"
#include "common/core/text.h"
#include "common/formats/checkpoint_folder.h"
#include "launch/run/generations.h"
#include "launch/run/prepare.h"
#include "launch/run/resize.h"
#include "launch/run/script_notes.h"
#include "launch/run/work_folder.h"

namespace oarlock {
namespace {

void warn_if_start_was_better(const Outcome& outcome, Log& log) {
  const auto before = outcome.start.find("loss");
  if (before == outcome.start.end() || !outcome.valid) return;
  const double loss = outcome.valid->values.at("loss");
  if (outcome.best && outcome.best->step == 0) {
    log.warning(
        "no checkpoint was better than the model that the run began with, so it stands for that");
  } else if (!outcome.best && loss > before->second) {
    log.warning(fmt::format(
        "the validation loss is {:.5g}, but was {:.5g} for the model that the run began with; set "
        "train.early_stopping_metric to keep the better",
        loss, before->second));
  }
}

}  // namespace

size_t threads_for(size_t asked, size_t sharers) {
  return asked > 0 ? asked : std::max<size_t>(1, available_cores() / sharers);
}

std::string describe_start(const Setup& setup) {
  if (const std::optional<FollowOptions>& follow = setup.job.follow) {
    return fmt::format(
        "{} {}{}", follow->replay.empty() ? "following" : "replaying",
        (follow->replay.empty() ? follow->source : follow->replay).string(),
        setup.first_step == 0 ? "" : fmt::format(", resuming from step {}", setup.first_step));
  }
  return fmt::format("{} {} on {}",
                     setup.first_step == 0
                         ? "training"
                         : fmt::format("resuming from step {} of", setup.first_step),
                     counted(setup.steps, "step"), counted(setup.rows, "row"));
}

void warn_of_standby(const Job& job, size_t workers, Log& log) {
  const size_t slices = job.trainer.slices;
  if (job.spares > 0 && job.spares >= workers) {
    log.warning(fmt::format("cluster.spares is {}, but the job has only {}, and one must compute",
                            job.spares, counted(workers, "worker")));
  } else if (!job.async && without_spares(workers, job.spares) > slices) {
    log.warning(fmt::format(
        "train.slices is {}, so {} of the {} workers will stand by; raise it to use them all",
        slices, workers - slices, workers));
  }
}

SupervisedRun::SupervisedRun(Path run, Setup setup, Manifest manifest, size_t threads, Log& log,
                             const OnlineParts& online, const Poll& poll)
    : run_(std::move(run)),
      setup_(std::move(setup)),
      manifest_(std::move(manifest)),
      log_(log),
      checkpoints_(new_series()),
      watch_(setup_.run),
      status_file_(status_path(setup_.run)),
      monitor_(setup_.run, host_name(), log),
      online_(setup_, online, threads, monitor_, poll),
      status_{.step = setup_.first_step,
              .steps = setup_.planned_steps(),
              .samples = setup_.first_samples},
      generation_(setup_.generation) {
  start_evaluator_and_monitor(threads);
}

void SupervisedRun::start_evaluator_and_monitor(size_t threads) {
  if (!setup_.lockstep())
    evaluator_.emplace(
        setup_, threads, [this] { require_folder(); }, log_);
  monitor_.begin(setup_, evaluator_ ? evaluator_->earlier() : std::nullopt);
}

void SupervisedRun::show_evaluations() {
  if (!evaluator_) return;
  for (const Evaluation& evaluation : evaluator_->take_evaluations()) monitor_.show(evaluation);
}

// By now the name may be another job's, so nothing more may be written or removed under it.
void SupervisedRun::require_folder() const {
  if (watch_.has_folder()) return;
  throw Error(
      "the run folder {} was removed or moved while its job ran; if it was moved, continue it "
      "there with {}",
      run_.string(), option_name("--resume"));
}

void SupervisedRun::require_generation() const {
  if (is_claimed(setup_.run, generation_ + 1))
    throw Error("another coordinator has taken over {}", run_.string());
}

bool SupervisedRun::owns_folder() const {
  return watch_.has_folder() && try_briefly([this] { require_generation(); });
}

CheckpointSeries SupervisedRun::new_series() const {
  return CheckpointSeries(setup_.run, [this] { require_generation(); });
}

bool SupervisedRun::has_work() const {
  return setup_.first_step < setup_.steps && !evaluator_->standing().out_of_patience;
}

CoordinatorOptions SupervisedRun::coordinator_options(bool local) const {
  const Job& job = setup_.job;
  const bool lockstep = setup_.lockstep();
  CoordinatorOptions options{
      .workers = setup_.workers,
      .shards = setup_.servers,
      .replicas = setup_.replicas,
      .slices = lockstep ? setup_.workers : job.trainer.slices,
      .spares = job.spares,
      .generation = setup_.generation,
      .first_step = setup_.first_step,
      .first_samples = setup_.first_samples,
      .steps = lockstep ? UINT64_MAX : setup_.steps,
      .save_periods = save_periods(setup_),
      .eval_period = eval_period(setup_),
      .save_every = job.checkpoint.every,
      .keep = job.checkpoint.keep,
      // A script in one process may well wait in a debugger.
      .deadlines =
          local ? Deadlines{.stall = job.is(WorkerKind::kScript) ? Millis(0) : job.deadlines.stall}
                : job.deadlines,
      .max_restarts = job.max_restarts,
      .async = job.async,
      .staleness = job.staleness,
      .worker_kind = job.worker_kind,
      .in_process = local,
      .servers_verify = servers_verify(setup_.run, job),
      .name_rows = [this](uint64_t step, const Range& slices) { return name_rows(step, slices); }};
  online_.configure(options);
  return options;
}

std::string SupervisedRun::name_rows(uint64_t step, const Range& slices) const {
  constexpr size_t kMostNamed = 20;
  if (setup_.job.follow) return stream_log_path(run_).string() + " has the files of each step";
  const TrainerOptions& options = setup_.job.trainer;
  const SampleOrder order = options.order(setup_.rows);
  const size_t batch = order.batch_rows(step);
  const size_t first = even_part(batch, options.slices, slices.first).first;
  std::vector<uint64_t> rows(even_part(batch, options.slices, slices.end - 1).end - first);
  order.rows_of(step, first, rows.size(), rows.data());
  std::sort(rows.begin(), rows.end());
  for (uint64_t& row : rows) ++row;
  std::string text = fmt::format(
      "rows {}", fmt::join(std::span(rows).first(std::min(rows.size(), kMostNamed)), ", "));
  if (rows.size() > kMostNamed) {
    const Path path = run_ / "fatal-rows.txt";
    write_file(path, fmt::format("{}\n", fmt::join(rows, "\n")), Durability::kVisible);
    text += fmt::format(" and {} more (all are in {})", rows.size() - kMostNamed, path.string());
  }
  return text + " of the training data, counting from 1";
}

int SupervisedRun::run(Supervisor& supervisor,
                       const std::function<std::shared_ptr<Cluster>()>& start) {
  std::shared_ptr<Cluster> cluster = start();
  notes_ = cluster->notes();
  Coordinator coordinator(coordinator_options(cluster->in_process()));
  const auto folder_task = [&](const Coordinator::FolderTask& task) -> std::function<void()> {
    const auto* checkpoint = std::get_if<Coordinator::CommitCheckpoint>(&task);
    const StorageWait wait([this] { folder_task_advanced_ = true; });
    try {
      require_folder();
      if (checkpoint != nullptr) return commit(coordinator, *checkpoint);
      return restart(coordinator, std::get<Coordinator::Restore>(task));
    } catch (const std::exception&) {
      restart_failed_ = checkpoint == nullptr;
      const std::string what = checkpoint == nullptr
                                   ? "go back to a checkpoint"
                                   : fmt::format("save step {}", checkpoint->parts[0].model_step);
      return [&, message = fmt::format("cannot {}: {}", what, current_failure().message)] {
        coordinator.fail({message});
        coordinator.folder_task_done();
      };
    }
  };
  const auto quit = [&](int signal) {
    if (signal == 0) log_.error(status_.message = coordinator.failure()->message);
    log_.clear_progress();
    try_briefly([&] { end(signal == 0 ? "failed" : "killed"); });
    std::_Exit(signal == 0 ? 1 : 128 + signal);
  };
  try {
    supervisor.run(coordinator, *cluster,
                   {folder_task, [&] { report(coordinator, *cluster); }, quit});
  } catch (const Interrupted&) {
    try_briefly([this] { end("killed"); });
    throw;
  } catch (const std::exception&) {
    if (superseded_ || !watch_.has_folder()) throw;
    coordinator.fail(current_failure());
  }
  cluster.reset();
  if (const std::optional<Failure> failure = coordinator.failure()) give_up(*failure);
  require_folder();
  require_generation();
  CheckpointFolder(setup_.run).remove_parts();
  if (setup_.job.is(WorkerKind::kNative))
    log_.info(fmt::format("recent training loss {:.5g}", status_.loss));
  uint64_t dropped = 0;
  for (const NodeStatus& node : status_.nodes) dropped += node.dropped_messages;
  if (dropped > 0) log_.warning("dropped " + counted(dropped, "malformed or stray message"));
  return coordinator.stop_signal();
}

std::function<void()> SupervisedRun::commit(Coordinator& coordinator,
                                            const Coordinator::CommitCheckpoint& checkpoint) {
  const std::vector<SavedPart>& parts = checkpoint.parts;
  Manifest manifest = manifest_;
  if (repeats_start(setup_, parts[0])) return [&] { coordinator.folder_task_done(); };
  if (setup_.lockstep()) complete_from_scripts(*notes_, parts[0], manifest);
  manifest.loss_sum = parts[0].trained.loss;
  manifest.loss_count = parts[0].trained.count;
  manifest.step = parts[0].model_step;
  manifest.samples = parts[0].samples;
  std::vector<PartName> files;
  for (const SavedPart& part : parts) {
    if (part.base) manifest.bases[manifest.parts.size()] = *part.base;
    manifest.parts.push_back({part.bytes, part.checksum});
    files.push_back({checkpoint.generation, part.step, part.writer});
  }
  checkpoints_.commit(parts[0].step, manifest, setup_.job.checkpoint.keep,
                      evaluator_ ? evaluator_->needed() : std::set<uint64_t>(), files);
  if (evaluator_) evaluator_->saved(manifest.step);
  online_.saved();
  return [&] { coordinator.folder_task_done(); };
}

std::function<void()> SupervisedRun::restart(Coordinator& coordinator,
                                             const Coordinator::Restore& restore) {
  const uint64_t generation = restore.generation;
  checkpoints_ = new_series();  // Damaged ones are about to be set aside.
  std::vector<std::string> warnings;
  const std::unique_ptr<SavedModel> from =
      setup_.lockstep()
          ? nullptr
          : find_resume_point(
                setup_.run, setup_.job, [&](const std::string& text) { warnings.push_back(text); },
                [&] { folder_task_advanced_ = true; },
                restore.verify ? Verify::kAll : Verify::kHeaders);
  const uint64_t step = from ? from->checkpoint.manifest().step : 0;
  const uint64_t samples = from ? from->checkpoint.manifest().samples : 0;
  generation_ = generation;
  try {
    claim_generation(setup_.run, generation);
  } catch (const Error&) {
    --generation_;
    throw;
  }
  if (!setup_.lockstep()) prepare_rollback(setup_.run, step);
  online_.begin(generation);
  return [=, this, &coordinator] {
    for (const std::string& warning : warnings) log_.warning(warning);
    coordinator.begin(generation, step, samples);
  };
}

void SupervisedRun::take_requests(Coordinator& coordinator) {
  try {
    const std::optional<Resize> resize = watch_.take_resize();
    if (!resize) return;
    check_layout(resize->servers, setup_.replicas);
    coordinator.resize(std::min(resize->workers, limits::kWorkers), resize->servers);
    ++status_.resizes;
    if (resize->workers > 0) warn_of_standby(setup_.job, resize->workers, log_);
  } catch (const std::exception& error) {
    log_.warning(error.what());
  }
}

// Takes on the job that a script has declared, if there is one. By then worker 0 has prepared the
// job, and the run has a checkpoint to start from.
void SupervisedRun::take_declaration(Coordinator& coordinator) {
  if (!setup_.lockstep() || coordinator.failure()) return;
  const std::optional<std::string> declaration = notes_->read(notes::kDeclaration);
  if (!declaration) return;
  Setup declared = setup_from_json(setup_.run, *declaration);
  static_cast<Deployment&>(declared) = setup_;
  setup_ = std::move(declared);
  generation_ = setup_.generation;
  begin_run(setup_);
  const std::string for_nodes = setup_to_json(setup_);
  for (Path* cache : {&setup_.valid_data, &setup_.candidate_data})
    fetch_cache(setup_.run, *cache, {});
  checkpoints_ = new_series();
  manifest_ = read_manifest(CheckpointFolder(setup_.run).finished(setup_.first_step));
  manifest_.parts.clear();
  manifest_.job = settings_to_json(setup_.job.resolved);
  status_ = {.step = setup_.first_step, .steps = setup_.steps, .samples = setup_.first_samples};
  start_evaluator_and_monitor(1);
  coordinator.declare(coordinator_options(false));
  warn_of_standby(setup_.job, setup_.workers, log_);
  notes_->post(notes::kSetup, for_nodes);
  notes_->post(notes::kProgram, setup_.program);  // The other nodes wait for this one.
}

void SupervisedRun::take_program(Coordinator& coordinator) {
  if (!setup_.lockstep() || has_program_) return;
  const std::optional<std::string> text = notes_->read(notes::kProgram);
  if (!text) return;
  has_program_ = true;
  const Program program = program_from_json(*text, "worker 0's program");
  monitor_.set_tables(program.specs().tables);
  if (optimizers_of(program.optimizer()).scripts_save()) coordinator.let_scripts_save();
}

void SupervisedRun::follow_evaluations(Coordinator& coordinator) {
  try {
    for (const std::string& event : evaluator_->take_events()) log_.info(event);
    if (evaluator_->take_progress()) coordinator.folder_task_advanced();
    coordinator.hold(evaluator_->is_behind());
    if (evaluator_->standing().out_of_patience) coordinator.abandon();
  } catch (const std::exception&) {
    coordinator.halt(current_failure());  // An evaluation has failed, but the servers are sound.
  }
}

void SupervisedRun::observe(const Coordinator& coordinator, const Cluster& cluster) {
  if (!coordinator.started()) return;
  const Progress& progress = coordinator.progress();
  status_.state = coordinator.stop_signal() == 0 ? "running" : "stopping";
  status_.step = progress.step;
  status_.samples = progress.server.samples;
  status_.loss = progress.server.loss;
  rate_ = 1000 *
          static_cast<double>(progress.server.samples -
                              std::min(progress.server.samples, setup_.first_samples)) /
          static_cast<double>(std::max<int64_t>(1, coordinator.training_time().count()));
  status_.nodes = {{.role = to_string(Role::kCoordinator),
                    .host = host_name(),
                    .pid = static_cast<uint32_t>(getpid()),
                    .endpoint = cluster.endpoint(),
                    .activity = "coordinating",
                    .dropped_messages = cluster.dropped_messages()}};
  for (const auto& [node, member] : coordinator.membership().members()) {
    if (!member.heard) continue;
    NodeStatus& shown = status_.nodes.emplace_back(node_status(node, member.heartbeat));
    if (const std::optional<Millis> silence = coordinator.silence(member);
        silence && !setup_.lockstep()) {
      shown.activity =
          fmt::format("silent for {} s; last {}", silence->count() / 1000, shown.activity);
    }
  }
  status_.workers = coordinator.membership().count(Role::kWorker);
  status_.servers = coordinator.plan().shards();
  status_.replicas = setup_.replicas;
  status_.generation = coordinator.plan().generation;
  status_.settled = coordinator.settled();
  monitor_.observe(coordinator, cluster.network(), steady_now(), status_);
}

void SupervisedRun::report(Coordinator& coordinator, Cluster& cluster) {
  for (const std::string& event : coordinator.take_events()) monitor_.tell(event);
  for (const std::string& event : cluster.take_events()) monitor_.tell(event);
  require_folder();
  if (watch_.is_superseded(generation_)) {
    superseded_ = true;
    throw Error("another coordinator has taken over {}", run_.string());
  }
  if (!cluster.in_process() && setup_.job.is(WorkerKind::kNative)) take_requests(coordinator);
  take_declaration(coordinator);
  take_program(coordinator);
  if (evaluator_) follow_evaluations(coordinator);
  online_.steer(coordinator, status_);
  if (folder_task_advanced_.exchange(false)) coordinator.folder_task_advanced();
  observe(coordinator, cluster);
  constexpr uint64_t kReportsOfLongStop = 100;
  if (coordinator.stop_signal() != 0 && ++stopping_reports_ == kReportsOfLongStop)
    log_.info("stopping once the checkpoint is written; another signal ends the job without it");
  show_evaluations();
  try {
    // A large job's status is written less often: it is long, and this thread answers heartbeats.
    if (steady_now() >= status_due_) {
      status_due_ = steady_now() + Millis(status_.nodes.size());
      status_file_.replace(status_to_json(status_) + "\n");
    }
  } catch (const Error& error) {
    // The status is only a report. If the disk stays full, the next checkpoint says so.
    if (!std::exchange(status_failed_, true)) log_.warning(error.what());
  }
  // Scripts have the terminal for their own output.
  if (status_.step == setup_.first_step || !setup_.job.is(WorkerKind::kNative)) return;
  if (setup_.job.follow) {
    if (!coordinator.waits_for_rows()) {
      log_.progress(fmt::format("step {}  loss {:.5g}  {:.0f} samples/s", status_.step,
                                status_.loss, status_.samples_per_second));
    }
    return;
  }
  const auto per_epoch = static_cast<double>(setup_.steps_per_epoch);
  log_.progress(fmt::format("step {}/{}  epoch {:.1f}  loss {:.5g}  {:.0f} samples/s", status_.step,
                            setup_.steps, static_cast<double>(status_.step) / per_epoch,
                            status_.loss, rate_));
}

Outcome SupervisedRun::conclude(int signal, const Poll& poll) {
  Outcome outcome{status_.step, status_.samples, rate_};
  if (!evaluator_) {
    end(signal == 0 ? "finished" : "stopped");
    return outcome;
  }
  bool early = false;
  if (signal == 0) {
    try {
      evaluator_->catch_up(poll);
      for (const std::string& event : evaluator_->take_events()) log_.info(event);
      evaluator_->conclude(outcome, poll);
    } catch (const Interrupted&) {
      try_briefly([this] { end("stopped"); });
      throw;
    } catch (const std::exception&) {
      give_up(current_failure());
    }
    const CheckpointFolder folder(setup_.run);
    const Manifest newest = read_manifest(folder.finished(folder.steps().at(0)));
    status_.step = outcome.step = newest.step;
    status_.samples = outcome.samples = newest.samples;
    early = evaluator_->standing().out_of_patience;
    if (const std::optional<Outcome::Best>& best = outcome.best) {
      log_.info(fmt::format("{}the best {} is {:.5g}, so the model is that of step {}",
                            early ? "stopped early: " : "", best->metric, best->value, best->step));
    }
    warn_if_start_was_better(outcome, log_);
  }
  const bool finished = early || outcome.step >= setup_.steps || online_.has_ended_at(outcome.step);
  publish_last(
      outcome, finished, signal == 0 ? poll : [] {});
  end(finished ? "finished" : "stopped");
  return outcome;
}

void SupervisedRun::publish_last(const Outcome& outcome, bool finished, const Poll& poll) {
  if (!setup_.job.follow && !setup_.job.publish) return;
  try {
    const uint64_t newest = CheckpointFolder(setup_.run).steps().at(0);
    online_.finish(outcome.best ? outcome.best->step : newest, finished, poll, status_);
  } catch (const Interrupted&) {
    try_briefly([this] { end("stopped"); });
    throw;
  } catch (const std::exception&) {
    give_up({"cannot publish the last step: " + current_failure().message});
  }
}

void SupervisedRun::end(const std::string& state) {
  if (!watch_.has_folder()) return;
  status_.state = state;
  for (NodeStatus& node : status_.nodes) node.activity = "ended";
  show_evaluations();
  monitor_.end(status_);
  status_file_.replace(status_to_json(status_) + "\n");
  status_file_.flush();
}

void SupervisedRun::give_up(const Failure& failure) {
  require_folder();
  const CheckpointFolder folder(run_);
  const StorageWait brief(StorageWait::kBrief);  // The failure may be the store's.
  // A successor clears away a commit that is under way, so the failure may be only a symptom.
  bool is_replaced = false;
  try_briefly([&] { is_replaced = is_claimed(setup_.run, generation_ + 1); });
  if (is_replaced) require_generation();
  std::vector<uint64_t> steps;
  try_briefly([&] { steps = folder.steps(); });
  status_.message = failure.message;
  if (!steps.empty() && !restart_failed_) {
    status_.message += "; the last good checkpoint is " + folder.finished(steps[0]).string();
  }
  try {
    require_generation();
    folder.remove_pending();
    folder.remove_parts();
    end("failed");
  } catch (const std::exception& error) {
    // A full disk, say. The first failure is the one to report.
    if (failure.message.find(error.what()) == std::string::npos) log_.warning(error.what());
  }
  if (failure.bad_input) throw InputError("{}", status_.message);
  throw Error("{}", status_.message);
}

}  // namespace oarlock
