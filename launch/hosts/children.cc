#include "launch/hosts/children.h"

#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "launch/runtime/posix.h"

namespace oarlock {
namespace {

// Spawned, never forked: ZeroMQ does not survive a fork.
pid_t spawn_self(const std::vector<std::string>& arguments) {
  // Ctrl-C and schedulers signal a whole group. The children must live on to write the checkpoint,
  // so they block those signals from their first instruction.
  const sigset_t held = stop_signals();
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &held);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  // Spawn by /proc/self/exe, so that children are the same build even if the file has been
  // replaced.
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

// A script leads a group, with whatever it has started.
void kill_with_group(pid_t pid) {
  kill(-pid, SIGKILL);
  kill(pid, SIGKILL);
}

}  // namespace

// If our parent ignored this signal we inherit that, and no child could be waited for.
Children::Children(bool scripts) : scripts_(scripts) { std::signal(SIGCHLD, SIG_DFL); }

Children::~Children() {
  for (const auto& entry : running_) kill_with_group(entry.first);
  // A child that is stuck in the kernel must not keep us from saying why the job ended.
  const Millis deadline = steady_now() + Millis(10'000);
  for (const auto& entry : running_) {
    while (waitpid(entry.first, nullptr, WNOHANG) == 0 && steady_now() < deadline) {
      std::this_thread::sleep_for(Millis(1));
    }
  }
}

void Children::start(const ChildOptions& options) {
  std::vector<std::string> words = {"oarlock", "child"};
  const auto add = [&](const char* name, const auto& value) {
    words.insert(words.end(), {name, fmt::to_string(value)});
  };
  add("--role", to_string(options.node.role));
  add("--rank", options.node.rank);
  add("--run", options.run.string());
  add("--coordinator", options.coordinator);
  add("--parent", getpid());
  add("--incarnation", options.incarnation);
  add("--threads", options.threads);
  add("--listen", options.listening.address.host);
  add("--port", options.listening.address.port);
  add("--advertise", options.listening.advertised);
  add("--place", options.place);
  add("--sharers", options.sharers);
  add("--job", options.job_id);
  add("--key-file", options.key_file.string());
  add("--encrypt", options.encrypt);
  try {
    const pid_t pid = spawn_self(words);
    running_[pid] = {options.node, options.incarnation};
  } catch (const Error& error) {
    unborn_.push_back({options.node, options.incarnation, error.what()});
  }
}

void Children::kill(uint64_t incarnation) {
  for (const auto& [pid, process] : running_) {
    if (process.incarnation == incarnation) kill_with_group(pid);
  }
}

std::vector<ExitStatus> Children::reap() {
  std::vector<ExitStatus> exits = std::exchange(unborn_, {});
  std::erase_if(running_, [&](const auto& child) {
    int status = 0;
    if (waitpid(child.first, &status, WNOHANG) != child.first) return false;
    ExitStatus& exit_status = exits.emplace_back(child.second);
    exit_status.how = describe_exit(child.first, status);
    if (scripts_ && exit_status.node.role == Role::kWorker) {
      if (WIFEXITED(status)) exit_status.status = WEXITSTATUS(status);
      if (WIFSIGNALED(status)) exit_status.signal = WTERMSIG(status);
      // What a killed script had started must not pile up while it is started again.
      if (exit_status.signal != 0) ::kill(-child.first, SIGKILL);
    }
    return true;
  });
  return exits;
}

std::vector<uint64_t> Children::incarnations() const {
  std::vector<uint64_t> all;
  all.reserve(running_.size());
  for (const auto& entry : running_) all.push_back(entry.second.incarnation);
  return all;
}

}  // namespace oarlock
