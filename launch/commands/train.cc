#include <algorithm>

#include "launch/commands/supervised_run.h"
#include "launch/job/job_file.h"
#include "launch/run/prepare.h"

namespace oarlock {
namespace {

class Training {
 public:
  Training(const TrainArguments& arguments, Log& log)
      : arguments_(arguments),
        log_(log),
        job_(parse_job(read_job_file(arguments.job, arguments.overrides))),
        claim_(arguments.run, arguments.resume) {}

  void run() {
    prepare();
    SupervisedRun run(
        arguments_, setup_, [&] { return manifest_; }, log_);
    int signal = 0;
    if (setup_.first_step < setup_.steps) {
      announce();
      signal = run.run(supervisor_, local());
    } else {
      log_.info(fmt::format("{} is finished; raise train.steps or train.epochs to extend it",
                            arguments_.run.string()));
    }
    Outcome outcome = run.outcome();
    const bool finished = outcome.step >= setup_.steps;
    run.end(finished ? "finished" : "stopped");
    if (!finished)
      log_.info(
          fmt::format("saved step {}; continue with the same command and --resume", outcome.step));
    if (signal == 0 && valid_cache_) outcome.valid = validate();
    log_.clear_progress();
    print_outcome(outcome, arguments_.json);
    if (signal != 0) throw Interrupted{signal};
  }

 private:
  bool local() const {
    return arguments_.workers == 0 && arguments_.servers == 0 && arguments_.replicas == 1;
  }
  size_t threads(size_t sharers) const { return threads_for(arguments_, sharers); }

  size_t busy_workers() const {
    return job_.async ? setup_.workers : std::min(setup_.workers, job_.trainer.slices);
  }

  // Finds every fault of the input that it can before anything in the run changes.
  void prepare() {
    for (const std::string& warning : job_.warnings) log_.warning(warning);
    check_layout(arguments_.servers, arguments_.replicas);
    if (job_.async && arguments_.replicas > 1) {
      throw InputError(
          "--replicas needs train.mode sync: in async each copy would apply the slices in an order "
          "of its own");
    }
    gpus_ = check_device(DeviceChoice::parse(arguments_.device), job_.precision);
    const std::unique_ptr<SavedModel> from = find_resume_point(
        arguments_.run, job_, [&](const std::string& text) { log_.warning(text); },
        [&] { supervisor_.poll(); });

    ThreadPool pool(threads(1));
    const auto poll = [&] { supervisor_.poll(); };
    CacheRequest request{job_.data, job_.train_files,
                         job_.cache.value_or(arguments_.run / "cache")};
    request.valid_fraction = job_.valid_fraction;
    const Path cache = build_cache_aloud(request, pool, log_, poll);
    const Dataset data(cache);
    setup_ = make_setup(arguments_.run, job_, data, cache, from.get(), log_);
    request.held_out = job_.valid_fraction > 0;
    if (request.held_out || !job_.valid_files.files.empty()) {
      if (!request.held_out) request.files = job_.valid_files;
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
    setup_.worker_threads = threads(busy_workers());
    setup_.server_threads = threads(setup_.servers * arguments_.replicas);
    setup_.replicas = arguments_.replicas;
    setup_.device = arguments_.device;
    compare_with_last_start();
    rows_ = data.rows();
    supervisor_.poll();
    begin_run(setup_);
    claim_.keep();
  }

  void compare_with_last_start() {
    try {
      const Setup last = read_setup(arguments_.run);
      if (setup_.first_step == 0) {
        log_.info("the run has no checkpoint, so it starts again");
      } else if (DeviceChoice::parse(last.device).cuda != (gpus_ > 0)) {
        log_.warning(fmt::format("the run was on {} and continues on {}, which gives other bits",
                                 last.device, setup_.device));
      }
    } catch (const InputError&) {
      // There was none, or its record is lost. A run resumes without it.
    }
  }

  void announce() {
    const size_t slices = job_.trainer.slices;
    if (setup_.workers > busy_workers()) {
      log_.warning(standby_warning(slices, setup_.workers));
    }
    const std::string copies =
        setup_.replicas > 1 ? fmt::format(" in {} copies", setup_.replicas) : "";
    log_.info(fmt::format("{} {} on {}, {}",
                          setup_.first_step == 0
                              ? "training"
                              : fmt::format("resuming from step {} of", setup_.first_step),
                          counted(setup_.steps, "step"), counted(rows_, "row"),
                          local() ? "in one process"
                                  : "with " + counted(setup_.workers, "worker") + " and " +
                                        counted(setup_.servers, "server") + copies));
    if (gpus_ == 0) return;
    const size_t used = std::min(gpus_, slices);
    log_.info(fmt::format("computing on {} of {}", used, counted(gpus_, "GPU")));
    if (slices > used) {
      log_.info(fmt::format("train.slices is {}; GPUs are quickest with one slice each", slices));
    }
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
  size_t gpus_ = 0;
};

}  // namespace

void train_command(const TrainArguments& arguments, Log& log) { Training(arguments, log).run(); }

}  // namespace oarlock
