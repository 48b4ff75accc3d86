#include <algorithm>

#include "common/core/limits.h"
#include "launch/commands/supervised_run.h"
#include "launch/job/job_file.h"
#include "launch/run/checkpoint_folder.h"
#include "launch/run/generations.h"
#include "launch/run/prepare.h"

namespace oarlock {

void launch_command(const RunArguments& arguments, const std::vector<std::string>& command,
                    Log& log) {
  if (command.empty())
    throw InputError("launch needs a command after --, such as: -- python train.py");
  for (const std::string& word : command) require_utf8(word, "the command");
  Supervisor supervisor;
  const Job job = parse_script_job(read_overrides(arguments.overrides));
  for (const std::string& warning : job.warnings) log.warning(warning);
  RunClaim claim(arguments.run, std::nullopt);

  Setup setup = new_setup(arguments.run, job);
  setup.command = command;
  setup.workers = std::max<size_t>(1, arguments.workers);
  setup.servers = std::max<size_t>(1, arguments.servers);
  setup.worker_threads = threads_for(arguments, setup.workers);
  setup.server_threads = threads_for(arguments, setup.servers);
  begin_run(setup);
  claim.keep();
  std::filesystem::create_directory(script_folder(setup.run));

  const auto manifest = [&] {
    return Manifest{.program = read_file(script_program_path(setup.run), limits::kHeaderBytes)};
  };
  SupervisedRun run(arguments, setup, manifest, log);
  int signal = 0;
  try {
    signal = run.run(supervisor, false);
  } catch (const Error&) {
    // A script with a mistake near its top should not use up the folder.
    if (CheckpointFolder(setup.run).steps().empty()) {
      for (const Path& path : {script_folder(setup.run), generations_path(setup.run),
                               setup_path(setup.run), CheckpointFolder(setup.run).path()}) {
        std::filesystem::remove_all(path);
      }
    }
    throw;
  }
  run.end(signal == 0 ? "finished" : "stopped");
  if (run.started()) {
    const std::vector<uint64_t> saved = CheckpointFolder(setup.run).steps();
    const uint64_t step = run.outcome().step;
    if (saved.empty() ||
        read_manifest(CheckpointFolder(setup.run).finished(saved[0])).step != step) {
      throw Error("the scripts ended in the middle of step {}, so it could not be saved", step + 1);
    }
    log.info(fmt::format("saved step {} in {}", step, arguments.run.string()));
  } else if (signal == 0) {
    log.warning(
        "the command made no Executor for a program with an optimizer, so nothing was saved");
  }
  if (signal != 0) throw Interrupted{signal};
}

}  // namespace oarlock
