#include <unistd.h>

#include <algorithm>

#include "launch/cluster/mailbox.h"
#include "launch/cluster/supervisor.h"
#include "launch/commands/commands.h"
#include "launch/commands/output.h"
#include "launch/job/job_file.h"
#include "launch/run/checkpoint_folder.h"
#include "launch/run/prepare.h"
#include "launch/run/status.h"

namespace oarlock {
namespace {

std::string counted(size_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

class Training {
 public:
  Training(const TrainArguments& arguments, Log& log)
      : arguments_(arguments),
        log_(log),
        job_(parse_job(read_job_file(arguments.job, arguments.overrides))),
        claim_(arguments.run, arguments.resume) {}

  void run() {
    prepare();
    Outcome outcome{setup_.first_step, setup_.first_samples};
    status_ = {.step = outcome.step, .steps = setup_.steps, .samples = outcome.samples};
    int signal = 0;
    if (outcome.step < setup_.steps) {
      signal = train(outcome);
    } else {
      log_.info(fmt::format("{} is finished; raise train.steps or train.epochs to extend it",
                            arguments_.run.string()));
    }
    const bool finished = outcome.step >= setup_.steps;
    end(finished ? "finished" : "stopped");
    if (!finished) log_.info(fmt::format("saved step {}; continue with --resume", outcome.step));
    if (signal == 0 && valid_cache_) outcome.valid = validate();
    log_.clear_progress();
    print_outcome(outcome, arguments_.json);
    if (signal != 0) throw Interrupted{signal};
  }

 private:
  bool local() const { return arguments_.workers == 0 && arguments_.servers == 0; }
  size_t threads(size_t sharers) const {
    return arguments_.threads > 0 ? arguments_.threads
                                  : std::max<size_t>(1, available_cores() / sharers);
  }

  // Finds every fault of the input that it can before anything in the run changes.
  void prepare() {
    for (const std::string& warning : job_.warnings) log_.warning(warning);
    const std::unique_ptr<SavedModel> from = find_resume_point(arguments_.run, job_, log_);

    ThreadPool pool(threads(1));
    const auto poll = [&] { supervisor_.poll(); };
    CacheRequest request{job_.data, job_.train_files,
                         job_.cache.value_or(arguments_.run / "cache")};
    const Path cache = build_cache_aloud(request, pool, log_, poll);
    const Dataset data(cache);
    setup_ = make_setup(arguments_.run, job_, data, cache, from.get(), log_);
    if (!job_.valid_files.files.empty()) {
      request.files = job_.valid_files;
      request.schema = &data.schema();
      valid_cache_ = build_cache_aloud(request, pool, log_, poll);
    }
    manifest_ = {.data_fingerprint = data.fingerprint(),
                 .job = settings_to_json(job_.resolved),
                 .program = setup_.program,
                 .schema = schema_to_text(data.schema())};

    setup_.workers = std::max<size_t>(1, arguments_.workers);
    setup_.servers = std::max<size_t>(1, arguments_.servers);
    // Workers and servers take turns within a step, so each side may have all the cores.
    setup_.worker_threads = threads(std::min(setup_.workers, job_.trainer.slices));
    setup_.server_threads = threads(setup_.servers);
    rows_ = data.rows();
    supervisor_.poll();
    begin_generation(setup_);
    claim_.keep();
  }

  void announce() {
    const size_t slices = job_.trainer.slices;
    if (setup_.workers > slices) {
      log_.warning(fmt::format(
          "train.slices is {}, so {} of the {} workers will stand by; raise it to use them all",
          slices, setup_.workers - slices, setup_.workers));
    }
    log_.info(fmt::format("{} {} on {}, {}",
                          setup_.first_step == 0
                              ? "training"
                              : fmt::format("resuming from step {} of", setup_.first_step),
                          counted(setup_.steps, "step"), counted(rows_, "row"),
                          local() ? "in one process"
                                  : "with " + counted(setup_.workers, "worker") + " and " +
                                        counted(setup_.servers, "server")));
  }

  // Returns the signal that stopped it, if one did.
  int train(Outcome& outcome) {
    announce();
    // Nodes in this process cannot be lost, nor ended if they are slow.
    Coordinator coordinator({setup_.workers, setup_.servers, job_.trainer.slices, setup_.first_step,
                             job_.checkpoint.every, job_.checkpoint.keep,
                             local() ? Deadlines() : job_.deadlines});
    try {
      const auto cluster = local() ? start_local_cluster(setup_) : start_process_cluster(setup_);
      supervisor_.run(coordinator, *cluster,
                      {.commit = [&](const auto& parts) { commit(parts); },
                       .report = [&] { report(coordinator, *cluster); }});
    } catch (const Interrupted&) {
      end("killed");
      throw;
    } catch (const std::exception&) {
      coordinator.fail(current_failure());
    }
    if (const std::optional<Failure> failure = coordinator.failure()) give_up(*failure);
    outcome = {status_.step, status_.samples, rate_};
    uint64_t dropped = 0;
    for (const NodeStatus& node : status_.nodes) dropped += node.dropped_messages;
    if (dropped > 0) log_.warning("dropped " + counted(dropped, "malformed or stray message"));
    return coordinator.stop_signal();
  }

  void commit(const std::vector<SavedPart>& parts) const {
    Manifest manifest = manifest_;
    manifest.step = parts[0].step;
    manifest.samples = parts[0].samples;
    for (const SavedPart& part : parts) manifest.parts.push_back({part.bytes, part.checksum});
    CheckpointFolder(setup_.run).commit(manifest, job_.checkpoint.keep);
  }

  void observe(const Coordinator& coordinator, const Cluster& cluster) {
    if (!coordinator.started()) return;
    const Progress& progress = coordinator.progress();
    status_.state = coordinator.stop_signal() == 0 ? "running" : "stopping";
    status_.step = progress.step;
    status_.samples = progress.samples;
    status_.loss = progress.loss;
    rate_ = 1000 * static_cast<double>(progress.samples - setup_.first_samples) /
            static_cast<double>(std::max<int64_t>(1, coordinator.training_time().count()));
    status_.nodes = {{.role = to_string(Role::kCoordinator),
                      .host = host_name(),
                      .pid = static_cast<uint32_t>(getpid()),
                      .endpoint = cluster.endpoint(),
                      .activity = "coordinating",
                      .dropped_messages = cluster.dropped_messages()}};
    for (const auto& [node, member] : coordinator.members()) {
      status_.nodes.push_back(node_status(node, member.heartbeat));
    }
  }

  void report(const Coordinator& coordinator, const Cluster& cluster) {
    observe(coordinator, cluster);
    write_status(setup_.run, status_);
    if (status_.step == setup_.first_step) return;
    const auto per_epoch = static_cast<double>(setup_.steps_per_epoch);
    log_.progress(fmt::format("step {}/{}  epoch {:.1f}  loss {:.5g}  {:.0f} samples/s",
                              status_.step, setup_.steps,
                              static_cast<double>(status_.step) / per_epoch, status_.loss, rate_));
  }

  void end(const std::string& state) {
    status_.state = state;
    for (NodeStatus& node : status_.nodes) node.activity = "ended";
    write_status(setup_.run, status_);
  }

  [[noreturn]] void give_up(const Failure& failure) {
    const CheckpointFolder folder(arguments_.run);
    const std::vector<uint64_t> steps = folder.steps();
    status_.message = failure.message;
    if (!steps.empty()) {
      status_.message += "; the last good checkpoint is " + folder.finished(steps[0]).string();
    }
    try {
      folder.remove_pending();
      end("failed");
    } catch (const std::exception& error) {
      log_.warning(error.what());  // A full disk, say. The first failure is the one to report.
    }
    if (failure.bad_input) throw InputError("{}", status_.message);
    throw Error("{}", status_.message);
  }

  Metrics validate() {
    const SavedModel model(setup_.run);
    ThreadPool pool(threads(1));
    return evaluate({model.program, StoredParameters(model.checkpoint, model.program.specs()),
                     Dataset(*valid_cache_), pool, [&] { supervisor_.poll(); }});
  }

  const TrainArguments& arguments_;
  Log& log_;
  Supervisor supervisor_;
  Job job_;
  RunClaim claim_;
  Setup setup_;
  Manifest manifest_;  // What all of this generation's checkpoints have in common.
  std::optional<Path> valid_cache_;
  uint64_t rows_ = 0;
  Status status_;
  double rate_ = 0;
};

}  // namespace

void train_command(const TrainArguments& arguments, Log& log) {
  require_utf8(std::filesystem::absolute(arguments.run).string(), "the path of --out");
  Training(arguments, log).run();
}

}  // namespace oarlock
