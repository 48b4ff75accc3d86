#pragma once

#include <functional>
#include <memory>

#include "launch/cluster/cluster.h"
#include "launch/cluster/coordinator.h"

namespace oarlock {

// Thrown when SIGINT or SIGTERM ends the command. It exits with 128 + the signal.
struct Interrupted {
  int signal;
};

// The launcher's event loop. While it lives it catches SIGINT and SIGTERM.
class Supervisor {
 public:
  struct Hooks {
    // Finishes a checkpoint. It runs on another thread, so that a slow disk delays no heartbeat.
    std::function<void(const std::vector<SavedPart>&)> commit;
    std::function<void()> report;  // Called 20 times a second, and at the end.
  };

  Supervisor();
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
