#include "launch/hosts/stand_in.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <thread>

#include "common/core/error.h"
#include "common/core/file.h"
#include "launch/runtime/posix.h"

namespace oarlock {
namespace {

// Signals travel through a pipe, whose end also tells the child that the stand-in is gone.
[[noreturn]] void stand_in_for(pid_t child, int pipe) {
  sigset_t awaited = stop_signals();
  sigaddset(&awaited, SIGCHLD);
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    int signal = 0;
    sigwait(&awaited, &signal);
    if (signal != SIGCHLD && write(pipe, &signal, sizeof(signal)) < 0) kill(child, signal);
  }
  std::_Exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

void raise_signals_from(int pipe) {
  bool signalled = false;
  for (int signal = 0; read(pipe, &signal, sizeof(signal)) > 0; signalled = true)
    kill(getpid(), signal);
  // To a coordinator, a second signal would mean to end without a checkpoint.
  if (!signalled) kill(getpid(), SIGTERM);
}

}  // namespace

void leave_stand_in() {
  std::signal(SIGCHLD, SIG_DFL);  // If it is ignored, no child can be waited for.
  std::signal(SIGPIPE, SIG_IGN);  // The log's reader goes with mpirun.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  std::array<int, 2> pipe{};
  const pid_t child = pipe2(pipe.data(), O_CLOEXEC) == 0 ? fork() : -1;
  if (child < 0) throw Error("cannot start the node's process: {}", system_reason());
  if (child > 0) stand_in_for(child, pipe[1]);
  close(pipe[1]);
  setpgid(0, 0);
  std::thread(raise_signals_from, pipe[0]).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace oarlock
