#include <thread>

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
  const Millis patience = read_setup(run).job.deadlines.heartbeat;
  write_resize(run, {workers, servers});

  // While the coordinator lives, its own deadlines bound the wait.
  Millis silence{0};
  auto written = std::filesystem::last_write_time(status_path(run));
  Status now = before;
  while (now.resizes == before.resizes || !now.settled) {
    constexpr Millis kLookEvery{20};
    std::this_thread::sleep_for(kLookEvery);
    now = read_status(run);
    const auto earlier = std::exchange(written, std::filesystem::last_write_time(status_path(run)));
    silence = written == earlier ? silence + kLookEvery : Millis(0);
    const bool silent = patience.count() > 0 && silence > patience;
    if (now.state != "running" || silent) {
      std::filesystem::remove(resize_path(run));
      if (!silent) throw Error("the job's state became {} before it had been resized", now.state);
      throw Error("the coordinator (pid {}) has been silent for cluster.heartbeat_seconds",
                  now.nodes.at(0).pid);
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
