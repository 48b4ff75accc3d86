#pragma once

#include <future>

#include "launch/commands/commands.h"
#include "launch/hosts/agent.h"
#include "launch/hosts/agent_cluster.h"
#include "launch/runtime/supervisor.h"

namespace oarlock {

// Where the processes of a `train` or `launch` command run: here, or for `oarlock node` wherever
// its agents are. The run folder must be held for as long as this lives. The command owns it, and
// calls it on the main thread. If this process is an agent too, that agent runs on a thread of its
// own.
class Hosts {
 public:
  // If the job has agents, the constructor starts to answer them.
  Hosts(const RunArguments& arguments, const Job& job, const std::vector<std::string>& command,
        Supervisor& supervisor, Log& log);
  ~Hosts();
  Hosts(const Hosts&) = delete;
  Hosts& operator=(const Hosts&) = delete;

  NoteBoard& notes() { return notes_; }

  // Throws Interrupted if a signal has come to any host.
  void poll();
  // The job's Deployment, with all but the threads and the device filled in. It makes the job's
  // key, unless the user has given one.
  Deployment deployment();
  std::shared_ptr<Cluster> start(const Setup& setup);
  // Runs `work`, and tells the agents how it has ended.
  void run_and_notify(const std::function<void()>& work);

 private:
  void make_key();
  void dismiss(const JobEnd& end);

  const RunArguments& arguments_;
  Supervisor& supervisor_;
  Log& log_;
  CoordinatorInfo info_;
  Path spill_;
  NoteBoard notes_;
  std::optional<AgentCluster> agents_;
  std::future<void> own_agent_;
};

}  // namespace oarlock
