#include <fmt/format.h>

#include <algorithm>

#include "common/core/limits.h"
#include "common/core/process.h"
#include "common/core/storage/storage.h"
#include "common/core/text.h"
#include "common/formats/checkpoint_folder.h"
#include "launch/commands/commands.h"
#include "launch/hosts/agent.h"
#include "launch/hosts/environment.h"
#include "launch/hosts/stand_in.h"
#include "launch/run/prepare.h"
#include "launch/run/resize.h"
#include "launch/runtime/posix.h"
#include "launch/runtime/supervisor.h"

namespace oarlock {
namespace {

void poll_signals() {
  if (const int signal = pending_stop_signal()) throw Interrupted{signal};
}

uint32_t lowest_free_rank(const Status& status, Role role, uint32_t from) {
  // A server rank within the job's layout is never free: it may just be between two processes.
  uint32_t rank =
      std::max<uint32_t>(from, role == Role::kServer ? status.servers * status.replicas : 0);
  const auto has_it = [&](const NodeStatus& node) {
    return node.role == to_string(role) && node.rank == rank;
  };
  while (std::any_of(status.nodes.begin(), status.nodes.end(), has_it)) ++rank;
  return rank;
}

void join_running_job(const TrainArguments& arguments, const NodeArguments& node,
                      const Rendezvous& rendezvous, Log& log) {
  const Role role = *node.role;
  ChildOptions options{.run = rendezvous.info.run,
                       .node = {role},
                       .coordinator = rendezvous.coordinator,
                       .threads = arguments.threads,
                       .listening = rendezvous.listening,
                       .job_id = rendezvous.info.job_id,
                       .key_file = rendezvous.info.key_file,
                       .encrypt = rendezvous.info.encrypt};
  // Two nodes that join at once may choose the same rank, and the loser tries the next.
  for (uint32_t from = 0;; from = options.node.rank + 1) {
    options.node.rank =
        node.rank.value_or(lowest_free_rank(status_of_cluster(arguments.run), role, from));
    options.incarnation = kFirstJoined | random_id();
    log.info(fmt::format("joining {} as {}", arguments.run.string(), to_string(options.node)));
    const LeaveReason leave = run_joined_node(options);
    poll_signals();
    if (leave.admitted) {
      return log.info(leave.reason.empty() ? "the job has ended" : "leaving: " + leave.reason);
    }
    const size_t most = role == Role::kWorker ? limits::kWorkers : limits::kServers;
    if (node.rank || options.node.rank >= most) throw InputError("{}", leave.reason);
  }
}

// A running job has its coordinator already, so the wait is bounded by the stall deadline and not
// by that of a start.
std::optional<Rendezvous> find_running_job(const Path& run, const NetworkOptions& network,
                                           Log& log) {
  const Status status = status_of_cluster(run);
  const Millis patience = read_setup(run).job.deadlines.stall;
  try {
    return await_rendezvous(run, network, patience, poll_signals, log);
  } catch (const NoCoordinator&) {
    throw Error("the coordinator at {} has not answered for cluster.stall_seconds",
                status.nodes.at(0).endpoint);
  }
}

// Beside the workers there is by default one server for each, so that all links carry the same.
void choose_servers(RunArguments& arguments, bool colocate) {
  if (arguments.servers > 0) return;
  const size_t beside = std::min(arguments.workers, limits::kServers) / arguments.replicas;
  arguments.servers = colocate ? std::max<size_t>(1, beside) : 1;
}

// The node that a launcher's task stands for: servers come first, and the rest are workers. It
// fills in the counts in `arguments`.
NodeId node_of(const LauncherTask& task, RunArguments& arguments, bool colocate) {
  const size_t servers = colocate ? 0 : std::max<size_t>(1, arguments.servers) * arguments.replicas;
  if (!task.count && arguments.workers == 0) {
    throw InputError("{} does not say how many nodes there are; add --workers", task.launcher);
  }
  const size_t count = task.count.value_or(servers + arguments.workers);
  if (count <= servers || (arguments.workers > 0 && count != servers + arguments.workers) ||
      count - servers > limits::kWorkers) {
    throw InputError("{} has started {}, but the job needs {} for servers and {} for workers",
                     task.launcher, counted(count, "task"), servers,
                     arguments.workers > 0 ? std::to_string(arguments.workers)
                                           : fmt::format("1 to {}", limits::kWorkers));
  }
  if (task.index >= count)
    throw InputError("{} has started this as node {}, but the job has only {}, from 0",
                     task.launcher, task.index, count);
  arguments.workers = count - servers;
  choose_servers(arguments, colocate);
  const bool serves = task.index < servers;
  return {serves ? Role::kServer : Role::kWorker,
          static_cast<uint32_t>(task.index - (serves ? 0 : servers))};
}

void require_same_job(const TrainArguments& arguments, const std::vector<std::string>& command,
                      const CoordinatorInfo& info) {
  std::vector<std::string> found;
  if (command != info.command) {
    found = {info.command.empty() ? "it runs no command"
                                  : fmt::format("it runs `{}`", fmt::join(info.command, " "))};
  } else if (!command.empty()) {
    found = differences(info.job, launch_job(arguments).resolved);
  } else {
    found = differences(info.job, read_job(arguments).resolved);
  }
  const size_t servers = arguments.servers * arguments.replicas;
  if (info.workers > 0 && ((arguments.workers > 0 && arguments.workers != info.workers) ||
                           (servers > 0 && servers != info.servers))) {
    found.push_back(fmt::format("it has {} and {}", counted(info.workers, "worker"),
                                counted(info.servers, "server")));
  }
  if (!found.empty())
    throw InputError("{} holds another job than this node's: {}", arguments.run.string(), found[0]);
}

void serve_job(const TrainArguments& arguments, const NodeArguments& node,
               const std::vector<std::string>& command, Log& log) {
  const Job own = launch_job(arguments);
  const AgentOptions options{arguments.run,
                             {*node.role, node.rank.value_or(0)},
                             arguments.threads,
                             own.deadlines,
                             own.spill};
  std::optional<JobEnd> end;
  while (!end) {
    const std::optional<Rendezvous> rendezvous =
        await_rendezvous(arguments.run, node.network, options.deadlines.start, poll_signals, log);
    if (!rendezvous) return log.info(arguments.run.string() + " is finished");
    const CoordinatorInfo& info = rendezvous->info;
    require_same_job(arguments, command, info);
    if (node.colocate && !info.colocate)
      throw InputError("this node has --colocate, but the coordinator was started without it");
    const auto secret_in = [](const Path& file) { return Key::read(file).derive(0, "comparison"); };
    if (!own.key_file.empty() && secret_in(own.key_file) != secret_in(info.key_file)) {
      throw InputError(
          "{} has another key than the coordinator's, which is in {}; give every node the same "
          "--key-file (cluster.key_file), or none",
          own.key_file.string(), info.key_file.string());
    }
    const size_t count = node.role == Role::kWorker ? info.workers : info.servers;
    if (!node.rank || *node.rank >= count) {
      if (info.workers == 0 || (path_exists(status_path(arguments.run)) &&
                                read_status(arguments.run).state == "running")) {
        return join_running_job(arguments, node, *rendezvous, log);
      }
      throw InputError("the job starts with {} {}s, so --rank must be from 0 to {}", count,
                       to_string(*node.role), count - 1);
    }
    if (info.colocate && node.role == Role::kServer)
      throw InputError("the coordinator has --colocate, so the workers' nodes run the servers");
    log.info(fmt::format("{}, with the coordinator at {}", to_string(options.home),
                         rendezvous->coordinator));
    end = run_agent(options, *rendezvous, log);
  }
  if (end->status == kBadInput) throw InputError("{}", end->reason);
  if (end->status == kFailed) throw Error("{}", end->reason);
  if (end->status != 0) throw Interrupted{end->status - 128};
}

}  // namespace

void node_command(TrainArguments arguments, const NodeArguments& given,
                  const std::vector<std::string>& command, Log& log) {
  NodeArguments node = given;
  const bool has_job = !arguments.job.empty() || !command.empty();
  const std::optional<LauncherTask> task = has_job ? own_task() : std::nullopt;
  if (!node.role && !task) {
    throw InputError(
        "{}",
        has_job
            ? "no srun, mpirun or Kubernetes Job has started this, so it needs --role and --rank"
            : "node needs a job file or a command after --; or --role, to join a running job");
  }
  if (node.colocate && node.role == Role::kServer)
    throw InputError("with --colocate the workers' nodes run the servers; start no --role pserver");
  if (task && task->launcher == "mpirun") leave_stand_in();
  std::optional<NodeId> home;
  if (!node.role) {
    if (node.rank) throw InputError("--rank needs --role");
    home = node_of(*task, arguments, node.colocate);
    node.role = home->role;
    node.rank = home->rank;
  } else if (task && !node.rank) {
    node.rank = task->index;
  }

  if (node.role == Role::kCoordinator || (home && task->index == 0)) {
    if (!has_job || arguments.workers == 0)
      throw InputError("--role coordinator needs --workers, and a job file or a command");
    choose_servers(arguments, node.colocate);
    arguments.resume |= is_requeued();
    arguments.spread = {node.network, home, node.colocate};
    return command.empty() ? train_command(arguments, log)
                           : launch_command(arguments, command, log);
  }

  // Stop signals are blocked and passed on to the coordinator, so that the job can checkpoint, or
  // let a joined node go at no cost.
  const sigset_t held = stop_signals();
  pthread_sigmask(SIG_BLOCK, &held, nullptr);
  std::signal(SIGPIPE, SIG_IGN);  // Whoever reads the log may go, and the job still need this host.
  const StorageWait wait(poll_signals);
  // Only the coordinator need be told to resume, and its job then has the run's earlier overrides.
  arguments.resume = !CheckpointFolder(arguments.run).steps().empty();
  if (has_job) return serve_job(arguments, node, command, log);
  const std::optional<Rendezvous> rendezvous = find_running_job(arguments.run, node.network, log);
  rendezvous ? join_running_job(arguments, node, *rendezvous, log) : log.info("the job has ended");
}

}  // namespace oarlock
