#include <thread>

#include "common/core/storage/storage.h"
#include "common/core/text.h"
#include "common/formats/run_lock.h"
#include "launch/commands/commands.h"
#include "launch/commands/output.h"
#include "launch/run/resize.h"

namespace oarlock {
void scale_command(const Path& run, size_t workers, size_t servers, Log& log) {
  if (workers == 0 && servers == 0) throw InputError("scale needs --workers, --servers or both");
  status_of_cluster(run);
  const RunLock alone(run, run / "scale.lock", "another `oarlock scale` is under way");
  const Status before = status_of_cluster(run);
  check_layout(servers, before.replicas);
  // The status reaches an object store late.
  const Deadlines deadlines = read_setup(run).job.deadlines;
  const Millis patience = is_url(run) ? deadlines.stall : deadlines.heartbeat;
  const Millis pause(is_url(run) ? 250 : 20);
  write_resize(run, {workers, servers});

  // While the coordinator lives, its own deadlines bound the wait.
  Millis silence{0};
  const auto version = [&] { return file_info(status_path(run)).value_or(FileInfo()).version; };
  std::string written = version();
  Status now = before;
  while (now.resizes == before.resizes || !now.settled) {
    std::this_thread::sleep_for(pause);
    now = read_status(run);
    const std::string earlier = std::exchange(written, version());
    silence = written == earlier ? silence + pause : Millis(0);
    const bool silent = patience.count() > 0 && silence > patience;
    if (now.state != "running" || silent) {
      remove_file(resize_path(run));
      if (!silent) throw Error("the job's state became {} before it had been resized", now.state);
      throw Error("the coordinator (pid {}) has been silent for cluster.{}_seconds",
                  now.nodes.at(0).pid, is_url(run) ? "stall" : "heartbeat");
    }
    log.progress("waiting for the job to reach its new size");
  }
  log.clear_progress();
  if (servers > 0 && servers < before.servers && now.servers >= before.servers) {
    throw InputError(
        "the parameters do not fit on {} within cluster.server_memory; the job goes on with {} and "
        "{}",
        counted(servers, "server"), counted(now.workers, "worker"), counted(now.servers, "server"));
  }
  print(fmt::format("{} and {}, at step {}\n", counted(now.workers, "worker"),
                    counted(now.servers, "server"), now.step));
}

}  // namespace oarlock
