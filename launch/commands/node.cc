#include <fmt/format.h>

#include <algorithm>

#include "common/core/limits.h"
#include "common/core/process.h"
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
  // Those below may be between two processes.
  uint32_t rank =
      std::max<uint32_t>(from, role == Role::kServer ? status.servers * status.replicas : 0);
  const auto has_it = [&](const NodeStatus& node) {
    return node.role == to_string(role) && node.rank == rank;
  };
  while (std::any_of(status.nodes.begin(), status.nodes.end(), has_it)) ++rank;
  return rank;
}

void join_as_guest(const TrainArguments& arguments, const NodeArguments& node,
                   const Meeting& meeting, Log& log) {
  const Role role = *node.role;
  ChildOptions options{.run = meeting.contact.run,
                       .node = {role},
                       .coordinator = meeting.coordinator,
                       .threads = arguments.threads,
                       .listening = meeting.listening};
  // Two that join at once may choose the same rank, and the loser tries the next.
  for (uint32_t from = 0;; from = options.node.rank + 1) {
    options.node.rank =
        node.rank.value_or(lowest_free_rank(status_of_cluster(arguments.run), role, from));
    options.incarnation = kFirstGuest | random_id();
    log.info(fmt::format("joining {} as {}", arguments.run.string(), to_string(options.node)));
    const Farewell farewell = run_guest(options);
    poll_signals();
    if (farewell.admitted) {
      return log.info(farewell.reason.empty() ? "the job has ended"
                                              : "leaving: " + farewell.reason);
    }
    const size_t most = role == Role::kWorker ? limits::kWorkers : limits::kServers;
    if (node.rank || options.node.rank >= most) throw InputError("{}", farewell.reason);
  }
}

// Its coordinator is there already, so the deadline is not that of a start.
std::optional<Meeting> meet_running_job(const Path& run, const Whereabouts& where, Log& log) {
  const Status status = status_of_cluster(run);
  const Millis patience = read_setup(run).job.deadlines.stall;
  try {
    return meet(run, where, patience, poll_signals, log);
  } catch (const NoCoordinator&) {
    throw Error("the coordinator at {} has not answered for cluster.stall_seconds",
                status.nodes.at(0).endpoint);
  }
}

// Servers come first, and the rest are workers. It fills in the counts.
NodeId node_of(const Task& task, RunArguments& arguments) {
  arguments.servers = std::max<size_t>(1, arguments.servers);
  const size_t servers = arguments.servers * arguments.replicas;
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
  const bool serves = task.index < servers;
  return {serves ? Role::kServer : Role::kWorker,
          static_cast<uint32_t>(task.index - (serves ? 0 : servers))};
}

void require_same_job(const TrainArguments& arguments, const std::vector<std::string>& command,
                      const Contact& contact) {
  std::vector<std::string> found;
  if (command != contact.command) {
    found = {contact.command.empty()
                 ? "it runs no command"
                 : fmt::format("it runs `{}`", fmt::join(contact.command, " "))};
  } else if (!command.empty()) {
    found = differences(contact.job, launch_job(arguments).resolved);
  } else {
    found = differences(contact.job, read_job(arguments).resolved);
  }
  const size_t servers = arguments.servers * arguments.replicas;
  if (contact.workers > 0 && ((arguments.workers > 0 && arguments.workers != contact.workers) ||
                              (servers > 0 && servers != contact.servers))) {
    found.push_back(fmt::format("it has {} and {}", counted(contact.workers, "worker"),
                                counted(contact.servers, "server")));
  }
  if (!found.empty())
    throw InputError("{} holds another job than this node's: {}", arguments.run.string(), found[0]);
}

void serve_job(const TrainArguments& arguments, const NodeArguments& node,
               const std::vector<std::string>& command, Log& log) {
  const Job own = launch_job(arguments);
  const AgentOptions options{
      arguments.run, {*node.role, node.rank.value_or(0)}, arguments.threads, own.deadlines};
  std::optional<JobEnd> end;
  while (!end) {
    const std::optional<Meeting> meeting =
        meet(arguments.run, node.where, options.deadlines.start, poll_signals, log);
    if (!meeting) return log.info(arguments.run.string() + " is finished");
    const Contact& contact = meeting->contact;
    require_same_job(arguments, command, contact);
    const auto secret_in = [](const Path& file) { return Key::read(file).derive(0, "comparison"); };
    if (!own.key_file.empty() && secret_in(own.key_file) != secret_in(contact.key_file)) {
      throw InputError(
          "{} has another key than the coordinator's, which is in {}; give every node the same "
          "--key-file (cluster.key_file), or none",
          own.key_file.string(), contact.key_file.string());
    }
    const size_t count = node.role == Role::kWorker ? contact.workers : contact.servers;
    if (!node.rank || *node.rank >= count) {
      if (contact.workers == 0 ||
          (is_there(status_path(arguments.run)) && read_status(arguments.run).state == "running")) {
        return join_as_guest(arguments, node, *meeting, log);
      }
      throw InputError("the job starts with {} {}s, so --rank must be from 0 to {}", count,
                       to_string(*node.role), count - 1);
    }
    log.info(fmt::format("{}, with the coordinator at {}", to_string(options.home),
                         meeting->coordinator));
    end = run_agent(options, *meeting, log);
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
  const std::optional<Task> task = has_job ? own_task() : std::nullopt;
  if (!node.role && !task) {
    throw InputError(
        "{}",
        has_job
            ? "no srun, mpirun or Kubernetes Job has started this, so it needs --role and --rank"
            : "node needs a job file or a command after --; or --role, to join a running job");
  }
  if (task && task->launcher == "mpirun") leave_stand_in();
  std::optional<NodeId> home;
  if (!node.role) {
    if (node.rank) throw InputError("--rank needs --role");
    home = node_of(*task, arguments);
    node.role = home->role;
    node.rank = home->rank;
  } else if (task && !node.rank) {
    node.rank = task->index;
  }

  if (node.role == Role::kCoordinator || (home && task->index == 0)) {
    if (!has_job || arguments.workers == 0)
      throw InputError("--role coordinator needs --workers, and a job file or a command");
    arguments.servers = std::max<size_t>(1, arguments.servers);
    arguments.resume |= is_requeued();
    arguments.spread = {node.where, home};
    return command.empty() ? train_command(arguments, log)
                           : launch_command(arguments, command, log);
  }

  // They are passed on, so that the job can checkpoint, or let a guest go at no cost.
  const sigset_t held = stop_signals();
  pthread_sigmask(SIG_BLOCK, &held, nullptr);
  std::signal(SIGPIPE, SIG_IGN);  // Whoever reads the log may go, and the job still need this host.
  // Only the coordinator need be told to resume, and its job then has the run's earlier overrides.
  arguments.resume = !CheckpointFolder(arguments.run).steps().empty();
  if (has_job) return serve_job(arguments, node, command, log);
  const std::optional<Meeting> meeting = meet_running_job(arguments.run, node.where, log);
  meeting ? join_as_guest(arguments, node, *meeting, log) : log.info("the job has ended");
}

}  // namespace oarlock
