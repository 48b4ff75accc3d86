#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <map>
#include <thread>

#include "common/net/socket.h"
#include "launch/cluster/cluster.h"
#include "launch/cluster/mailbox.h"
#include "launch/cluster/posix.h"

namespace oarlock {
namespace {

// Spawned, never forked: neither ZeroMQ nor OpenMP survives a fork.
pid_t spawn_self(const std::vector<std::string>& arguments) {
  // Ctrl-C and schedulers signal a whole group. The children must live on to write the checkpoint,
  // so they hold those signals back from their first instruction.
  const sigset_t held = stop_signals();
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &held);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  // By this link, so that children are the same build even if the file has been replaced.
  pid_t pid = 0;
  errno = posix_spawn(&pid, "/proc/self/exe", nullptr, &attributes,
                      argument_vector(arguments).data(), environ);
  posix_spawnattr_destroy(&attributes);
  if (errno != 0) throw Error("could not be started ({})", system_reason());
  return pid;
}

std::string describe_exit(pid_t pid, int status) {
  if (WIFEXITED(status))
    return fmt::format("(pid {}) exited with status {}", pid, WEXITSTATUS(status));
  return fmt::format("(pid {}) was killed by signal {} ({})", pid, WTERMSIG(status),
                     strsignal(WTERMSIG(status)));
}

// Kills whichever are left when it goes.
struct Children : std::map<pid_t, Identity> {
  // If our parent ignored this signal we inherit that, and no child could be waited for.
  Children() { std::signal(SIGCHLD, SIG_DFL); }
  Children(const Children&) = delete;
  Children& operator=(const Children&) = delete;
  ~Children() {
    for (const auto& [pid, node] : *this) {
      kill(-pid, SIGKILL);  // A script leads a group, with whatever it has started.
      kill(pid, SIGKILL);
    }
    // One that is stuck in the kernel must not keep us from saying why the job ended.
    const Millis deadline = steady_now() + Millis(10'000);
    for (const auto& [pid, node] : *this) {
      while (waitpid(pid, nullptr, WNOHANG) == 0 && steady_now() < deadline) {
        std::this_thread::sleep_for(Millis(1));
      }
    }
  }
};

class ProcessCluster final : public Cluster {
 public:
  explicit ProcessCluster(const Setup& setup)
      : run_(setup.run),
        network_({.job = setup.job_id}),
        socket_(Socket::listen(network_)),
        scripts_(!setup.command.empty()) {}

  void carry_out(const ProcessOrder& order) override {
    try {
      if (order.kind == ProcessOrder::Kind::kStart) return spawn(order);
    } catch (const Error& error) {
      return unborn_.push_back({{0, order.incarnation, order.node}, error.what()});
    }
    for (const auto& [pid, process] : children_) {
      if (process.incarnation == order.incarnation) kill(pid, SIGKILL);
    }
  }

  int descriptor() const override { return socket_.descriptor(); }
  bool has_more() override { return socket_.has_more(); }
  std::string endpoint() const override { return socket_.endpoint(); }
  uint64_t dropped_messages() const override { return socket_.dropped(); }
  void send(const Outgoing& outgoing) override { socket_.send(outgoing); }

  std::vector<Envelope> receive() override {
    std::vector<Envelope> messages;
    while (std::optional<Envelope> envelope = socket_.receive()) {
      messages.push_back(std::move(*envelope));
    }
    return messages;
  }

  std::vector<Exit> reap() override {
    std::vector<Exit> exits = std::exchange(unborn_, {});
    std::erase_if(children_, [&](const auto& child) {
      int status = 0;
      if (waitpid(child.first, &status, WNOHANG) != child.first) return false;
      Exit& exit = exits.emplace_back(Exit{child.second, describe_exit(child.first, status)});
      if (scripts_ && child.second.node.role == Role::kWorker) {
        if (WIFEXITED(status)) exit.status = WEXITSTATUS(status);
        if (WIFSIGNALED(status)) exit.signal = WTERMSIG(status);
        // What a killed script had started must not pile up while it is started again.
        if (exit.signal != 0) kill(-child.first, SIGKILL);
      }
      return true;
    });
    return exits;
  }

  void await_exit(Millis most) override {
    const Millis deadline = steady_now() + most;
    while (reap(), !children_.empty() && steady_now() < deadline) {
      std::this_thread::sleep_for(Millis(1));
    }
  }

 private:
  void spawn(const ProcessOrder& order) {
    const NodeId& node = order.node;
    const pid_t pid = spawn_self({"oarlock", "child", "--role", to_string(node.role), "--rank",
                                  std::to_string(node.rank), "--run", run_.string(),
                                  "--coordinator", endpoint(), "--parent", std::to_string(getpid()),
                                  "--incarnation", std::to_string(order.incarnation)});
    children_[pid] = {0, order.incarnation, node};
  }

  Path run_;
  Network network_;
  Socket socket_;
  bool scripts_;
  std::vector<Exit> unborn_;
  Children children_;
};

}  // namespace

std::unique_ptr<Cluster> start_process_cluster(const Setup& setup) {
  return std::make_unique<ProcessCluster>(setup);
}

}  // namespace oarlock
