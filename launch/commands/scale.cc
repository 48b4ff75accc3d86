// The commands that change a running job: scale and node.

#include <algorithm>
#include <random>
#include <thread>

#include "common/core/limits.h"
#include "launch/cluster/cluster.h"
#include "launch/cluster/mailbox.h"
#include "launch/cluster/posix.h"
#include "launch/cluster/supervisor.h"
#include "launch/commands/commands.h"
#include "launch/commands/output.h"
#include "launch/run/resize.h"
#include "launch/run/run_lock.h"
#include "launch/run/status.h"

namespace oarlock {
namespace {

Status status_of_cluster(const Path& run) {
  Status status = read_status(run);
  if (status.state != "running") {
    throw InputError("the job in {} is not running: its state is {}", run.string(), status.state);
  }
  if (!read_setup(run).command.empty()) {
    throw InputError("the job in {} runs scripts, whose number is fixed", run.string());
  }
  if (status.nodes.at(0).endpoint.empty()) {
    throw InputError(
        "the job in {} runs in one process; stop it, and resume it with --workers and --servers",
        run.string());
  }
  return status;
}

uint32_t lowest_free_rank(const Status& status, Role role, uint32_t from) {
  // Those below may be between two processes.
  uint32_t rank =
      std::max<uint32_t>(from, role == Role::kServer ? status.servers * status.replicas : 0);
  const auto has_it = [&](const NodeStatus& node) {
    return node.role == to_string(role) && node.rank == rank;
  };
  while (std::any_of(status.nodes.begin(), status.nodes.end(), has_it)) ++rank;
  return rank;
}

}  // namespace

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
  print(fmt::format("{} and {}, at step {}\n", counted(now.workers, "worker"),
                    counted(now.servers, "server"), now.step));
}

void node_command(const NodeArguments& arguments, Log& log) {
  status_of_cluster(arguments.run);
  if (read_setup(arguments.run).build != own_build()) {
    throw InputError("the job in {} runs another build of Oarlock, whose bits may differ",
                     arguments.run.string());
  }
  // The heartbeat thread passes these on, so that the job can let the node go at no cost.
  const sigset_t held = stop_signals();
  pthread_sigmask(SIG_BLOCK, &held, nullptr);

  std::random_device random;
  ChildOptions options{.run = std::filesystem::absolute(arguments.run),
                       .node = {arguments.role},
                       .threads = arguments.threads};
  // Two that join at once may choose the same rank, and the loser tries the next.
  for (uint32_t from = 0;; from = options.node.rank + 1) {
    const Status status = status_of_cluster(arguments.run);
    options.node.rank = arguments.rank.value_or(lowest_free_rank(status, arguments.role, from));
    options.coordinator = status.nodes[0].endpoint;
    options.incarnation = kFirstGuest | uint64_t{random()} << 24 | random();
    log.info(fmt::format("joining {} as {}", arguments.run.string(), to_string(options.node)));
    const Farewell farewell = run_guest(options);
    if (const int signal = pending_stop_signal()) throw Interrupted{signal};
    if (farewell.admitted) {
      return log.info(farewell.reason.empty() ? "the job has ended"
                                              : "leaving: " + farewell.reason);
    }
    const size_t most = arguments.role == Role::kWorker ? limits::kWorkers : limits::kServers;
    if (arguments.rank || options.node.rank >= most) throw InputError("{}", farewell.reason);
  }
}

}  // namespace oarlock
