#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/net/socket.h"
#include "launch/coordinator/membership.h"
#include "launch/run/setup.h"

namespace oarlock {

// A job's workers and servers, as the coordinator's thread sees them. Destroying it ends them all.
class Cluster {
 public:
  virtual ~Cluster() = default;

  virtual void carry_out(const ProcessAction& action) = 0;

  // Turns readable when `receive` has something urgent. Call that on a timer too.
  virtual int descriptor() const = 0;
  virtual std::vector<Envelope> receive() = 0;
  // A send may swallow the descriptor's edge, so ask this before waiting.
  virtual bool has_more() { return false; }
  virtual void send(const Outgoing& outgoing) = 0;

  // The nodes that have ended since the last call.
  virtual std::vector<ExitStatus> reap() { return {}; }
  // Servers that would be better placed, were they started again.
  virtual std::vector<NodeId> take_moves() { return {}; }
  // What users should be told of, and a signal that has come to another host.
  virtual std::vector<std::string> take_events() { return {}; }
  virtual int signal() { return 0; }
  // Gives nodes that were told to exit a moment to do so.
  virtual void await_exit(Millis /*most*/) {}

  // The coordinator's own socket, where there is one.
  virtual std::string endpoint() const { return ""; }
  bool in_process() const { return endpoint().empty(); }
  virtual uint64_t dropped_messages() const { return 0; }
  virtual const Network* network() const { return nullptr; }
};

// One worker and one server on a thread of this process. They pass messages without copies.
std::unique_ptr<Cluster> start_local_cluster(const Setup& setup);

// Where a server listens, and the host that it tells others. As that, kAnyHost means whichever they
// reach the coordinator by.
struct Listening {
  Address address;
  std::string advertised = address.host;
};

struct ChildOptions {
  Path run;
  NodeId node;
  std::string coordinator;  // Its endpoint.
  int parent = 0;           // Its process id.
  uint64_t incarnation = 0;
  size_t threads = 0;  // 0: as the setup has it, or else its share of its host.
  Listening listening;
  size_t place = 0;  // As in an ProcessAssignment. Both 0 where the job is on one host.
  size_t sharers = 0;
};

// The run's setup, with what is particular to that node.
Setup setup_for(const ChildOptions& options);
std::unique_ptr<Network> network_for(const Setup& setup, const Identity& self);

// The life of one such child. Returns its exit status. A worker of `oarlock launch` turns into the
// user's command instead, with its options in the environment.
int run_child(const ChildOptions& options);

// Those options, in such a command.
std::optional<ChildOptions> launched_as();
// True once for each such command, even among the processes that it starts, which inherit its rank.
bool claim_rank(const ChildOptions& self);

struct LeaveReason {
  bool admitted;
  std::string reason;  // Empty if the job has ended.
};

// The life of a node that no launcher started. Throws if it fails or its coordinator goes.
LeaveReason run_joined_node(const ChildOptions& options);

}  // namespace oarlock
