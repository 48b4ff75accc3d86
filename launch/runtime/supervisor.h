#pragma once

#include <functional>
#include <memory>

#include "launch/coordinator/coordinator.h"
#include "launch/runtime/cluster.h"

namespace oarlock {

// Thrown when a signal ends the command. The process exits with 128 + the signal.
struct Interrupted {
  int signal;
};

// The launcher's event loop. While it lives it catches the signals that stop a job. A command owns
// it and calls it on the main thread; a script's InProcessRun makes one on its coordinator's
// thread. Commands without a coordinator use it only to `poll` for signals. A signal also ends its
// thread's waits for an object store.
class Supervisor {
 public:
  struct Hooks {
    // Does a folder task, on another thread, so that a slow disk delays no heartbeat. It returns
    // a continuation, which then runs on the loop's thread.
    std::function<std::function<void()>(const Coordinator::FolderTask&)> folder_task;
    std::function<void()> report;  // Called 20 times a second, and at the end.
    // Ends the process, for this signal or else for the job's failure, because leaving the loop
    // would wait for a thread that may never end.
    std::function<void(int)> quit;
  };

  // Pass false inside a user's program, whose signal handlers must stay in place.
  explicit Supervisor(bool catch_signals = true);
  ~Supervisor();
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;

  // Throws Interrupted if a signal has come. For long work outside `run`.
  void poll();

  // Drives the coordinator until the job is over. A signal asks it to checkpoint and stop; another,
  // a second or more later, throws Interrupted at once.
  void run(Coordinator& coordinator, Cluster& cluster, const Hooks& hooks);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace oarlock
