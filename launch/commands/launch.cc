#include <algorithm>

#include "launch/commands/commands.h"
#include "launch/job/job_file.h"
#include "launch/run/checkpoint_folder.h"
#include "launch/run/generations.h"
#include "launch/run/prepare.h"
#include "launch/training/supervised_run.h"

namespace oarlock {

void launch_command(const RunArguments& arguments, const std::vector<std::string>& command,
                    Log& log) {
  if (command.empty())
    throw InputError("launch needs a command after --, such as: -- python train.py");
  for (const std::string& word : command) require_utf8(word, "the command");
  Supervisor supervisor;
  const std::vector<std::string> overrides = all_overrides(arguments);
  for (const std::string& text : overrides) require_utf8(text, "--set");
  const Job job = parse_script_job(read_overrides(overrides));
  check_layout(arguments.servers, arguments.replicas);
  RunClaim claim(arguments.run, arguments.resume);

  Setup setup = new_setup(arguments.run, job);
  setup.command = command;
  setup.overrides = overrides;
  setup.workers = std::max<size_t>(1, arguments.workers);
  setup.servers = std::max<size_t>(1, arguments.servers);
  setup.replicas = arguments.replicas;
  setup.worker_threads = threads_for(arguments.threads, setup.workers);
  setup.server_threads = threads_for(arguments.threads, setup.servers * setup.replicas);
  std::filesystem::remove_all(script_folder(setup.run));
  begin_run(setup);
  claim.keep();
  std::filesystem::create_directory(script_folder(setup.run));

  SupervisedRun run(arguments.run, setup, {}, 1, log);
  int signal = 0;
  try {
    signal = run.run(supervisor, [&] { return start_process_cluster(setup); });
  } catch (const Error&) {
    // A script with a mistake near its top should not use up the folder.
    const std::vector<uint64_t> saved = CheckpointFolder(setup.run).steps();
    if (saved.empty() || (saved[0] == 0 && !run.setup().lockstep())) {
      for (const Path& path : {script_folder(setup.run), generations_path(setup.run),
                               setup_path(setup.run), CheckpointFolder(setup.run).path()}) {
        std::filesystem::remove_all(path);
      }
    }
    throw;
  }
  const uint64_t step = run.conclude(signal, [&] { supervisor.poll(); }).step;
  for (const std::string& warning :
       run.setup().lockstep() ? job.warnings : std::vector<std::string>())
    log.warning(warning);
  if (run.started() || !run.setup().lockstep()) {
    const std::vector<uint64_t> saved = CheckpointFolder(setup.run).steps();
    if (saved.empty() ||
        read_manifest(CheckpointFolder(setup.run).finished(saved[0])).step != step) {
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

}  // namespace oarlock
