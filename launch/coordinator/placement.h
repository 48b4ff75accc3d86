#pragma once

#include <map>
#include <set>
#include <vector>

#include "launch/coordinator/membership.h"
#include "launch/coordinator/options.h"

namespace oarlock {

// Decides which agent runs which of the coordinator's processes. Each node has a home: the agent
// that was started for it. While its home does not answer, another agent runs the node, so a job
// outlasts a host. The replicas of a shard run on different hosts if they can, and a server leaves
// its home only for a host with memory for it.
//
// It owns no socket, clock or process. AgentCluster owns it, and calls it on whichever thread is
// answering the agents, one at a time.
class Placement {
 public:
  enum class Homes {
    kFromUser,      // Each node has an agent, to which the user has given that role.
    kFromLauncher,  // A launcher has given the roles, so two nodes may exchange their homes.
    kOfWorkers,     // Only workers have agents, over which the servers are spread.
  };

  // `servers` counts processes.
  Placement(size_t workers, size_t servers, const Deadlines& deadlines, size_t replicas = 1,
            Homes homes = Homes::kFromUser);

  // Advances the clock. Call it several times a second, and before the other methods.
  void tick(Millis now);
  // Takes an agent's report, and returns the plan to answer it with.
  AgentPlan handle(const Identity& sender, const AgentReport& report);
  void carry_out(const ProcessAction& action);
  // Records how many bytes a server's parameters take.
  void weigh(const NodeId& server, uint64_t bytes);
  void kill_all();
  void dismiss(int status, std::string reason);

  // The agent plans that have changed, by the agent's incarnation.
  std::map<uint64_t, AgentPlan> take_changes();
  std::vector<ExitStatus> take_exits() { return std::exchange(exits_, {}); }
  std::vector<std::string> take_events() { return std::exchange(events_, {}); }
  // Servers that would go home, were they started again.
  std::vector<NodeId> take_moves() { return std::exchange(moves_, {}); }

  // The homes that no agent has ever come for.
  std::vector<NodeId> absent() const;
  bool has_processes() const;
  // Whether an agent that still answers has yet to obey its dismissal.
  bool has_agents() const;
  int signal() const { return signal_; }  // The first stop signal that any agent has got, or 0.
  Millis age() const { return clock_; }

 private:
  struct Agent {
    uint64_t incarnation = 0;
    AgentReport report;
    Millis heard{0};
    Millis steady_since{0};  // It has answered without a break since this time.
    AgentPlan plan;
    bool changed = false;
  };

  // The other nodes of its role that a node would find running on a host.
  struct Company {
    size_t count = 0;
    bool has_replica = false;  // One of them is a replica of the node's shard.
  };

  bool answers(const Agent& agent) const;
  std::optional<std::string> seat(const Identity& sender, const AgentReport& report);
  void end_process(Agent& agent, ExitStatus exit_status);
  void end_processes(Agent& agent, const std::string& how);
  void bring_home(const NodeId& worker, const std::string& host);
  bool are_replicas(const NodeId& one, const NodeId& other) const;
  void separate_replicas();
  const Agent* home_of(const NodeId& node) const;
  Company company(const NodeId& node, const std::string& host) const;
  bool has_room(const NodeId& node, const Agent& agent, const Company& company) const;
  void recall_servers();
  Agent* choose(const NodeId& node);
  bool place(const ProcessAction& action);
  void change(Agent& agent);

  Deadlines deadlines_;
  size_t replicas_;
  // Whether nodes may still exchange homes. That is done once, before the first node starts.
  bool may_exchange_;
  std::map<NodeId, Agent> agents_;  // By the node that each was started for.
  std::map<NodeId, NodeId> homes_;  // Each node's home, as a key of `agents_`.
  std::map<NodeId, uint64_t> bytes_;
  // Until this time a node waits for its home, because other agents have just come back.
  Millis grace_until_{0};
  std::set<uint64_t> recalled_;  // The incarnations of servers that have been asked to move home.
  // The incarnations of servers whose wait for memory has been reported.
  std::set<uint64_t> without_room_;
  std::vector<NodeId> moves_;
  // By an agent's incarnation, since when it has asked for a home that is taken.
  std::map<uint64_t, Millis> rivals_;
  std::vector<ProcessAction> unplaced_;
  std::vector<ExitStatus> exits_;
  std::vector<std::string> events_;
  std::optional<AgentPlan> dismissal_;
  int signal_ = 0;
  uint64_t version_ = 0;
  Millis clock_{0};  // The clock of the deadlines. It skips pauses of this process.
  std::optional<Millis> last_tick_;
};

}  // namespace oarlock
