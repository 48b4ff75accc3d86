#pragma once

#include "launch/hosts/rendezvous.h"

namespace oarlock {

struct AgentOptions {
  Path run;
  NodeId home;  // The node that it was started for.
  size_t threads = 0;
  Deadlines deadlines;
};

// Starts and ends this host's processes as the coordinator orders, until the job ends. Nothing if
// another coordinator has taken the run over. Throws Error if the coordinator is lost. The caller
// must hold the stop signals back; they are passed on.
std::optional<JobEnd> run_agent(const AgentOptions& options, const Rendezvous& rendezvous,
                                Log& log);

}  // namespace oarlock
