#pragma once

#include "launch/hosts/rendezvous.h"

namespace oarlock {

struct AgentOptions {
  Path run;
  NodeId home;  // The node that the agent was started for.
  size_t threads = 0;
  Deadlines deadlines;
  Path spill;  // As in Job.
};

// Starts and ends this host's processes as the coordinator's AgentPlan says, until the job ends.
// Returns nothing if another coordinator has taken the run over. Throws Error if the coordinator is
// lost. The caller must block the stop signals; the agent passes them on to the coordinator.
std::optional<JobEnd> run_agent(const AgentOptions& options, const Rendezvous& rendezvous,
                                Log& log);

}  // namespace oarlock
