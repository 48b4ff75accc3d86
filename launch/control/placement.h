#pragma once

#include <map>
#include <vector>

#include "launch/control/options.h"
#include "launch/control/roster.h"

namespace oarlock {

// Decides which agent runs which of the coordinator's processes. Each node has a home: the agent
// that was started for it. While that is away, another takes the node in, so a job outlasts a host.
// It owns no socket, clock or process.
class Placement {
 public:
  // `servers` counts processes.
  Placement(size_t workers, size_t servers, const Deadlines& deadlines);

  // Tells it the time. Call it several times a second, and before the others.
  void tick(Millis now);
  // The answer to send.
  AgentOrders handle(const Identity& sender, const AgentReport& report);
  void carry_out(const ProcessOrder& order);
  void kill_all();
  void dismiss(int status, std::string reason);

  // The orders that have changed, for each agent by its incarnation.
  std::map<uint64_t, AgentOrders> take_changes();
  std::vector<Ending> take_endings() { return std::exchange(endings_, {}); }
  std::vector<std::string> take_news() { return std::exchange(news_, {}); }

  // The homes that no agent has ever come for.
  std::vector<NodeId> absent() const;
  bool has_processes() const;
  // Whether an agent that still answers has yet to obey its dismissal.
  bool has_agents() const;
  int signal() const { return signal_; }  // That an agent has got.
  Millis age() const { return clock_; }

 private:
  struct Agent {
    uint64_t incarnation = 0;
    AgentReport report;
    Millis heard{0};
    AgentOrders orders;
    bool changed = false;
  };

  bool answers(const Agent& agent) const;
  std::optional<std::string> seat(const Identity& sender, const AgentReport& report);
  void end_process(Agent& agent, Ending ending);
  void end_processes(Agent& agent, const std::string& how);
  void bring_home(const NodeId& worker, const std::string& host);
  bool place(const ProcessOrder& order);
  void change(Agent& agent);

  Deadlines deadlines_;
  std::map<NodeId, Agent> agents_;
  std::map<uint64_t, Millis> rivals_;  // Since when each has asked for a home that is taken.
  std::vector<ProcessOrder> unplaced_;
  std::vector<Ending> endings_;
  std::vector<std::string> news_;
  std::optional<AgentOrders> dismissal_;
  int signal_ = 0;
  uint64_t version_ = 0;
  Millis clock_{0};  // It runs only while we do, as the coordinator's.
  std::optional<Millis> last_tick_;
};

}  // namespace oarlock
