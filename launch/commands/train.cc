#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/core/option_names.h"
#include "common/core/text.h"
#include "launch/commands/hosts.h"
#include "launch/commands/output.h"
#include "launch/config/job_file.h"
#include "launch/run/job_source.h"
#include "launch/run/prepare.h"
#include "launch/runtime/preparation.h"
#include "launch/runtime/supervised_run.h"

namespace oarlock {
namespace {

// The run whose settings this start takes over, if there is one: its own or the one that it
// replays.
Path earlier_run(const TrainArguments& arguments) {
  if (!arguments.replay.empty() && !path_exists(setup_path(arguments.run))) return arguments.replay;
  return arguments.resume ? arguments.run : Path();
}

// One `oarlock train`, from reading the job to printing the outcome. train_command owns it, and
// runs it on the main thread.
class Training {
 public:
  Training(const TrainArguments& arguments, Log& log)
      : arguments_(arguments),
        log_(log),
        job_(read_job(arguments)),
        claim_(arguments.run, arguments.resume),
        hosts_(arguments, job_, {}, supervisor_, log) {}

  void run() {
    hosts_.run_and_notify([this] { train(); });
  }

 private:
  void train() {
    begin();
    SupervisedRun run(
        arguments_.run, setup_, manifest_, threads(1), log_,
        {follower_ ? &*follower_ : nullptr, published_ ? &*published_ : nullptr, resumed_}, poll_);
    int signal = 0;
    if (run.has_work()) {
      announce();
      signal = run.run(supervisor_, [&] {
        return local() ? start_local_cluster(setup_) : hosts_.start(setup_);
      });
    } else {
      log_.info(fmt::format("{} is finished; raise {} to extend it", arguments_.run.string(),
                            setup_.first_step < setup_.steps ? "train.early_stopping"
                            : job_.follow                    ? "train.steps"
                                                             : "train.steps or train.epochs"));
    }
    const Outcome outcome = run.conclude(signal, poll_);
    if (!run.finished()) {
      log_.info(
          fmt::format("saved step {}; continue with {}", outcome.step, option_name("--resume")));
    }
    log_.clear_progress();
    print_outcome(outcome, arguments_.json);
    if (signal != 0) throw Interrupted{signal};
  }

  bool local() const {
    return arguments_.workers == 0 && arguments_.servers == 0 && arguments_.replicas == 1;
  }
  size_t threads(size_t sharers) const { return threads_for(arguments_.threads, sharers); }

  size_t busy_workers() const {
    const size_t working = without_spares(setup_.workers, job_.spares);
    return job_.async ? working : std::min(working, job_.trainer.slices);
  }

  // Finds every fault of the input that it can before anything in the run changes.
  void begin() {
    require_own_model(job_);
    require_metrics_address(job_);
    check_layout(arguments_.servers, arguments_.replicas);
    require_replicas_fit(job_, arguments_.replicas);
    const std::string device_name = choose_device();
    const DeviceChoice device = DeviceChoice::parse(device_name);
    if (device.cuda && job_.narrow_wire)
      throw InputError("train.wire must be f32 on the device cuda");
    // This host need not be a worker's.
    if (!arguments_.spread || !device.cuda) gpus_ = check_device(device, job_.precision);
    if (!arguments_.spread) check_device(job_.server_device, Precision::kF32);
    begin_online();
    const PreparedRun prepared = prepare(arguments_.run, job_, nullptr, threads(1), log_, poll_,
                                         follower_ ? &*follower_ : nullptr);
    setup_ = {prepared.spec, hosts_.deployment()};
    manifest_ = prepared.manifest;
    // Workers and servers take turns within a step, so each side may have all the cores.
    setup_.worker_threads = threads(busy_workers());
    setup_.server_threads = threads(setup_.servers * arguments_.replicas);
    setup_.device = device_name;
    require_validation_device();
    compare_with_last_start();
    supervisor_.poll();
    claim_.require_folder();
    begin_run(setup_, prepared.write_start);
    claim_.keep();
  }

  void begin_online() {
    resumed_ = !CheckpointFolder(arguments_.run).steps().empty();
    if (job_.follow) follower_.emplace(arguments_.run, job_);
    if (job_.publish) published_.emplace(job_.publish->to, arguments_.run);
    if (!follower_ || resumed_) return;
    follower_->await_files(log_, poll_);
    job_ = read_job(arguments_);  // The first file's name may say what the format is.
  }

  void require_validation_device() const {
    try {
      if (!setup_.valid_data.empty()) check_device(validation_device(setup_), Precision::kF32);
    } catch (const std::runtime_error& error) {
      throw InputError(
          "validation runs on this host: {}; cluster.eval_device = \"cpu\" needs no GPU",
          error.what());
    }
  }

  // Another device gives other bits, so a run stays on its device unless it is told otherwise.
  std::string choose_device() const {
    try {
      const Path earlier = arguments_.replay.empty() ? arguments_.run : earlier_run(arguments_);
      return arguments_.device.empty() ? read_setup(earlier).device : arguments_.device;
    } catch (const InputError&) {
      return "cpu";
    }
  }

  void compare_with_last_start() {
    try {
      const Setup last = read_setup(arguments_.run);
      if (setup_.first_step == 0) {
        if (!setup_.has_start) log_.info("the run has no checkpoint, so it starts again");
      } else if (DeviceChoice::parse(last.device).cuda != DeviceChoice::parse(setup_.device).cuda) {
        log_.warning(fmt::format("the run was on {} and continues on {}, which gives other bits",
                                 last.device, setup_.device));
      } else if (!last.instructions.empty() && last.instructions != setup_.instructions) {
        log_.warning(fmt::format("the run had {} and continues with {}, which gives other bits",
                                 last.instructions, setup_.instructions));
      }
    } catch (const InputError&) {
      // There was no earlier start, or its record is lost. A run resumes without it.
    }
  }

  void announce() {
    const size_t slices = job_.trainer.slices;
    warn_of_standby(job_, setup_.workers, log_);
    if (job_.narrow_wire && !local() && !job_.async && slices > busy_workers()) {
      log_.warning(
          "train.wire shrinks a push only if it is of one slice; set train.slices to the number of "
          "workers");
    }
    const std::string copies =
        setup_.replicas > 1 ? fmt::format(" with {} replicas each", setup_.replicas) : "";
    log_.info(fmt::format("{}, {}", describe_start(setup_),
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

  const TrainArguments& arguments_;
  Log& log_;
  Supervisor supervisor_;
  Poll poll_ = [this] { hosts_.poll(); };
  Job job_;
  RunClaim claim_;
  Hosts hosts_;
  bool resumed_ = false;
  std::optional<Follower> follower_;
  std::optional<PublishedFolder> published_;
  Setup setup_;
  Manifest manifest_;  // What all of this generation's checkpoints have in common.
  size_t gpus_ = 0;
};

JobSource source_of(const TrainArguments& arguments) {
  // A JSON string or list is TOML too.
  std::vector<std::string> overrides = arguments.overrides;
  for (const std::string& text : overrides) require_utf8(text, option_name("--set"));
  for (const auto& [key, given] :
       {std::pair(std::string("train.init_from"), arguments.init_from),
        std::pair(std::string("train.replay"), arguments.replay),
        std::pair(std::string("cluster.token_file"), arguments.token_file),
        std::pair(std::string("cluster.key_file"), arguments.key_file)}) {
    if (given.empty()) continue;
    key.starts_with("cluster.") ? require_local(given, key) : refuse_unknown_url(given);
    const std::string path = absolute_path(given);
    require_utf8(path, key);
    overrides.push_back(fmt::format("{}={}", key, Json(path).dump()));
  }
  for (const std::string& name : arguments.init_skip) require_utf8(name, "--init-skip");
  if (!arguments.init_skip.empty())
    overrides.push_back("train.init_skip=" + Json(arguments.init_skip).dump());
  if (arguments.metrics) {
    require_utf8(*arguments.metrics, "--metrics");
    overrides.push_back("cluster.metrics=" + Json(*arguments.metrics).dump());
  }
  if (arguments.trace) overrides.emplace_back("cluster.trace=true");
  if (arguments.init_last) overrides.emplace_back("train.init_last=true");
  JobSource source = job_source(arguments.job, overrides, earlier_run(arguments));
  if (arguments.replay.empty() || earlier_run(arguments) != arguments.replay) return source;
  // The replayed run may still be at its ports and in its published folder.
  std::erase_if(source.overrides, [&](const std::string& text) {
    const std::string key = text.substr(0, text.find('='));
    return source.recalled.contains(key) && (key.starts_with("cluster.") || key == "publish.to");
  });
  return source;
}

// A followed job has no list of files whose names would say their format.
void choose_followed_format(SettingMap& settings) {
  const auto train = settings.find("data.train");
  if (!follows(settings) || settings.contains("data.format") || train == settings.end() ||
      train->second.items.empty()) {
    return;
  }
  if (const auto format = format_of_followed(std::get<std::string>(train->second.items[0])))
    settings["data.format"] = {
        {std::string(kFormatNames[static_cast<size_t>(*format)])}, false, "", true};
}

// A replay publishes only to a folder that is named anew: by an override, or by an edit of the job
// file.
void keep_replay_from_publishing(SettingMap& settings, const JobSource& source) {
  if (!settings.contains("train.replay") || !settings.contains("publish.to")) return;
  const Path replayed = Settings(settings).text("train.replay", {});
  const Job theirs = read_setup(replayed).job;
  const auto has_ours = [](const SettingMap& other, const SettingMap& own) {
    return other.contains("publish.to") && own.contains("publish.to") &&
           other.at("publish.to").items == own.at("publish.to").items;
  };
  const bool is_overridden = std::ranges::any_of(
      source.overrides, [](const std::string& text) { return text.starts_with("publish.to="); });
  const bool is_theirs = has_ours(theirs.resolved, settings);
  if (is_theirs && is_overridden) {
    throw InputError("publish.to: {} publishes there, so its replay needs another folder",
                     replayed.string());
  }
  if (is_theirs || (!is_overridden && has_ours(theirs.source.in_file, source.in_file)))
    std::erase_if(settings, [](const auto& entry) { return entry.first.starts_with("publish."); });
}

}  // namespace

std::vector<std::string> all_overrides(const TrainArguments& arguments) {
  return source_of(arguments).overrides;
}

Job read_job(const TrainArguments& arguments) {
  JobSource source = source_of(arguments);
  if (!arguments.replay.empty() && !path_exists(setup_path(arguments.replay)))
    throw InputError("{}: {} is not a run folder", option_name("--replay"),
                     arguments.replay.string());
  SettingMap settings = read_settings(source, earlier_run(arguments));
  choose_followed_format(settings);
  keep_replay_from_publishing(settings, source);
  Job job = parse_job(std::move(settings));
  job.source = std::move(source);
  return job;
}

void train_command(const TrainArguments& arguments, Log& log) { Training(arguments, log).run(); }

}  // namespace oarlock
