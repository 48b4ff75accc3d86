// A worker or a server as a process of its own, driven over ZeroMQ.

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#include "launch/cluster/cluster.h"
#include "launch/cluster/links.h"
#include "launch/cluster/nodes.h"

namespace oarlock {
namespace {

constexpr Millis kIdleWait{200};

void serve(const Setup& setup, size_t rank, Network& network, Mailbox& mailbox) {
  // The coordinator's deadlines bound this wait.
  while (!setup.command.empty() && !std::filesystem::exists(script_program_path(setup.run))) {
    if (mailbox.take_plan().value_or(Plan()).exit) return;
    std::this_thread::sleep_for(Millis(10));
  }
  ThreadPool pool(setup.server_threads);
  ServerNode server(setup, rank, pool, mailbox);
  Socket socket = Socket::listen(network);
  mailbox.set_endpoint(socket.endpoint());
  Outbox outbox;
  while (true) {
    if (const std::optional<Plan> plan = mailbox.take_plan()) {
      if (plan->exit) return;
      server.shard().follow(*plan);
    }
    std::optional<Envelope> envelope = socket.receive();
    if (envelope)
      server.shard().handle(envelope->sender.node, std::move(envelope->message), outbox);
    server.obey(outbox);
    for (const Outgoing& reply : outbox) socket.send(reply.to, reply.message);
    outbox.clear();
    server.settle(socket.dropped());
    if (!envelope) Socket::wait({&socket, 1}, mailbox.plan_descriptor(), kIdleWait);
  }
}

void work(const Setup& setup, size_t rank, Network& network, Mailbox& mailbox) {
  ThreadPool pool(setup.worker_threads);
  WorkerNode worker(setup, rank, pool, mailbox);
  ServerLinks servers(network);
  Outbox outbox;
  while (true) {
    if (const std::optional<Plan> plan = mailbox.take_plan()) {
      if (plan->exit) return;
      servers.follow(*plan);
      worker.client().follow(*plan);
    }
    while (std::optional<Envelope> reply = servers.receive()) {
      worker.client().handle(reply->sender.node, std::move(reply->message), outbox);
    }
    worker.client().tick(steady_now(), outbox);
    if (outbox.empty() && !worker.work(outbox, [&] { servers.send(outbox); }))
      servers.wait(mailbox, kIdleWait);
    servers.send(outbox);
  }
}

// Returns only if the command cannot be run.
InputError become_script(const Setup& setup, const ChildOptions& options) {
  setenv("OARLOCK_RUN", options.run.c_str(), 1);
  setenv("OARLOCK_RANK", std::to_string(options.node.rank).c_str(), 1);
  setenv("OARLOCK_WORKERS", std::to_string(setup.workers).c_str(), 1);
  setenv("OARLOCK_COORDINATOR", options.coordinator.c_str(), 1);
  setenv("OARLOCK_LAUNCHER", std::to_string(options.parent).c_str(), 1);
  // In a group of its own Ctrl-C does not reach it, so it can have the usual signals back. Such a
  // group cannot read the terminal.
  setpgid(0, 0);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);

  std::vector<char*> argv;
  for (const std::string& word : setup.command) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);
  execvp(argv[0], argv.data());
  return InputError("cannot run {}: {}", setup.command[0], system_reason());
}

}  // namespace

std::optional<ChildOptions> launched_as() {
  const char* run = std::getenv("OARLOCK_RUN");
  const char* rank = std::getenv("OARLOCK_RANK");
  const char* coordinator = std::getenv("OARLOCK_COORDINATOR");
  const char* launcher = std::getenv("OARLOCK_LAUNCHER");
  if (run == nullptr || rank == nullptr || coordinator == nullptr || launcher == nullptr)
    return std::nullopt;
  return ChildOptions{run,
                      {Role::kWorker, static_cast<uint32_t>(std::stoul(rank))},
                      coordinator,
                      std::stoi(launcher)};
}

int run_child(const ChildOptions& options) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != options.parent) return 1;  // It died before that took hold.
  prctl(PR_SET_NAME, "oarlock");              // Not "exe", in process listings.

  const Setup setup = read_setup(options.run);
  std::optional<InputError> not_run;
  if (options.node.role == Role::kWorker && !setup.command.empty())
    not_run = become_script(setup, options);
  Network network({setup.job_id, setup.generation, static_cast<uint64_t>(getpid()), options.node});
  Mailbox mailbox;
  mailbox.set_progress({.step = setup.first_step, .samples = setup.first_samples});
  const HeartbeatThread heartbeats(network, options.coordinator, mailbox);
  try {
    if (not_run) throw InputError(*not_run);
    if (options.node.role == Role::kServer) {
      serve(setup, options.node.rank, network, mailbox);
    } else {
      work(setup, options.node.rank, network, mailbox);
    }
    return 0;
  } catch (const std::exception&) {
    // The coordinator reports it, once, and then ends us.
    Failure failure = current_failure();
    failure.message = to_string(options.node) + ": " + failure.message;
    mailbox.set_failure(failure);
    std::this_thread::sleep_for(std::chrono::seconds(10));
    return 1;
  }
}

}  // namespace oarlock
