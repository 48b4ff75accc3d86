#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/net/socket.h"
#include "common/protocol/notes.h"
#include "launch/coordinator/membership.h"
#include "launch/run/setup.h"

namespace oarlock {

// A job's workers and servers, as the coordinator sees them: it starts and kills them, and carries
// their messages to and from the coordinator. SupervisedRun::run holds it while the job runs, and
// Supervisor::run calls it on the coordinator's thread. Destroying it ends all of the nodes.
class Cluster {
 public:
  virtual ~Cluster() = default;

  virtual void carry_out(const ProcessAction& action) = 0;

  // Turns readable when `receive` has something urgent. Call `receive` on a timer too.
  virtual int descriptor() const = 0;
  virtual std::vector<Envelope> receive() = 0;
  // A send may swallow the descriptor's edge, so ask this before waiting.
  virtual bool has_more() { return false; }
  virtual void send(const Outgoing& outgoing) = 0;

  // The nodes that have ended since the last call.
  virtual std::vector<ExitStatus> reap() { return {}; }
  // Servers that would be better placed, were they started again.
  virtual std::vector<NodeId> take_moves() { return {}; }
  // Events that users should be told of, since the last call.
  virtual std::vector<std::string> take_events() { return {}; }
  // A stop signal that an agent has got, or 0.
  virtual int signal() { return 0; }
  // Gives nodes that were told to exit a moment to do so.
  virtual void await_exit(Millis /*most*/) {}

  // The coordinator's own socket, where there is one.
  virtual std::string endpoint() const { return ""; }
  bool in_process() const { return endpoint().empty(); }
  virtual uint64_t dropped_messages() const { return 0; }
  virtual const Network* network() const { return nullptr; }
  // The board whose requests `receive` answers. It outlives the cluster.
  virtual NoteBoard* notes() { return nullptr; }
};

// One worker and one server on a thread of this process. They pass messages without copies.
std::unique_ptr<Cluster> start_local_cluster(const Setup& setup);

// Where a server listens, and the host that it advertises to other nodes. An advertised kAnyHost
// means the host by which they reach the coordinator.
struct Listening {
  Address address;
  std::string advertised = address.host;
};

struct ChildOptions {
  Path run;
  NodeId node;
  std::string coordinator;  // The coordinator's endpoint.
  int parent = 0;           // The launcher's process id. 0 for a joined node.
  uint64_t incarnation = 0;
  size_t threads = 0;  // 0: as the setup has it, or else its share of its host.
  Listening listening;
  // The node is number `place` of the `sharers` nodes of its role on its host. Both counts are 0
  // unless an agent has started the node.
  size_t place = 0;
  size_t sharers = 0;
  // What it takes to be heard by the coordinator, which tells the rest.
  uint64_t job_id = 0;
  Path key_file;
  bool encrypt = false;
};

// Asks the coordinator for the run's setup, and adds what is particular to the node that `options`
// describes.
Setup setup_for(const ChildOptions& options);
std::unique_ptr<Network> network_for(const Setup& setup, const Identity& self);

// Runs a worker or a server in a process that the launcher or an agent has started. Returns its
// exit status. A worker of `oarlock launch` turns into the user's command instead, with its options
// in the environment.
int run_child(const ChildOptions& options);

// In a user's command that `oarlock launch` has started, the options that run_child has left in the
// environment. Nothing in any other process.
std::optional<ChildOptions> launched_as();
// True only for the first call within one launched command, even among the processes that it
// starts, which inherit its rank.
bool claim_rank(const ChildOptions& self);

struct LeaveReason {
  bool admitted;
  std::string reason;  // Empty if the job has ended.
};

// Runs a node that no launcher started, until it is dismissed. Throws if it fails or its
// coordinator goes.
LeaveReason run_joined_node(const ChildOptions& options);

}  // namespace oarlock
