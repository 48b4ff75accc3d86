#include "launch/commands/hosts.h"
#include "launch/job/job_file.h"
#include "launch/run/checkpoint_folder.h"
#include "launch/run/generations.h"
#include "launch/run/prepare.h"
#include "launch/training/supervised_run.h"

namespace oarlock {
namespace {

// A script with a mistake near its top should not use up the folder.
void clear_if_untrained(const Setup& setup) {
  const CheckpointFolder folder(setup.run);
  const std::vector<uint64_t> saved = folder.steps();
  if (!saved.empty() && (saved[0] > 0 || setup.lockstep())) return;
  for (const Path& path : {script_folder(setup.run), generations_path(setup.run),
                           setup_path(setup.run), folder.path()}) {
    std::filesystem::remove_all(path);
  }
}

void run_scripts(const RunArguments& arguments, const Setup& setup, Hosts& hosts,
                 Supervisor& supervisor, Log& log) {
  SupervisedRun run(arguments.run, setup, {}, 1, log);
  int signal = 0;
  try {
    signal = run.run(supervisor, [&] { return hosts.start(setup); });
  } catch (const Error&) {
    clear_if_untrained(run.setup());
    throw;
  }
  const uint64_t step = run.conclude(signal, [&] { hosts.poll(); }).step;
  const bool lockstep = run.setup().lockstep();
  // Until now they might have been meant for the job that a script declares.
  for (const std::string& warning : lockstep ? setup.job.warnings : std::vector<std::string>())
    log.warning(warning);
  if (run.started() || !lockstep) {
    const CheckpointFolder folder(setup.run);
    const std::vector<uint64_t> saved = folder.steps();
    if (saved.empty() || read_manifest(folder.finished(saved[0])).step != step) {
      throw Error("the scripts ended in the middle of step {}, so it could not be saved", step + 1);
    }
    log.info(fmt::format("saved step {} in {}", step, arguments.run.string()));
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
  return parse_script_job(arguments.job.empty() ? read_overrides(overrides)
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
  hosts.see_through([&] {
    require_metrics_address(job);
    Setup setup = new_setup(arguments.run, job);
    hosts.fill(setup);
    setup.command = command;
    setup.overrides = all_overrides(arguments);
    setup.worker_threads = threads_for(arguments.threads, setup.workers);
    setup.server_threads = threads_for(arguments.threads, setup.servers * setup.replicas);
    std::filesystem::remove_all(script_folder(setup.run));
    begin_run(setup);
    claim.keep();
    std::filesystem::create_directory(script_folder(setup.run));
    run_scripts(arguments, setup, hosts, supervisor, log);
  });
}

}  // namespace oarlock
