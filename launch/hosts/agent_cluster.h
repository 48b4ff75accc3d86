#pragma once

#include <atomic>
#include <thread>

#include "common/formats/manifest.h"
#include "launch/coordinator/placement.h"
#include "launch/run/coordinator_info.h"
#include "launch/runtime/cluster.h"

namespace oarlock {

// A Cluster whose processes agents start, on any hosts. The command's Hosts owns it. It answers the
// agents for as long as it lives: on a thread of its own, except between `gather` and `release`,
// when the coordinator's thread drives it.
class AgentCluster final : public Cluster {
 public:
  // `info` needs no port yet. Throws InputError if it cannot listen.
  AgentCluster(const CoordinatorInfo& info, const Address& address, const Deadlines& deadlines,
               Placement placement, NoteBoard& notes);

  // Waits until every agent has come. Throws Error, naming those that have not, at the deadline.
  void gather(const Poll& poll);
  // Ends every process.
  void release();
  // Tells the agents how the job has ended, and waits until they have gone. It waits a little for
  // those that have not come.
  void dismiss(const JobEnd& end);

  void carry_out(const ProcessAction& action) override;
  int descriptor() const override { return socket_.descriptor(); }
  std::vector<Envelope> receive() override;
  bool has_more() override { return socket_.has_more(); }
  void send(const Outgoing& outgoing) override { socket_.send(outgoing); }
  std::vector<ExitStatus> reap() override { return placement_.take_exits(); }
  std::vector<std::string> take_events() override { return placement_.take_events(); }
  std::vector<NodeId> take_moves() override { return placement_.take_moves(); }
  int signal() override { return signal_; }  // Thread-safe.
  void await_exit(Millis most) override;
  std::string endpoint() const override { return endpoint_; }
  uint64_t dropped_messages() const override { return socket_.dropped() - dropped_early_; }
  const Network* network() const override { return &network_; }
  NoteBoard* notes() override { return &notes_; }

 private:
  void send_changes();
  void answer_while(const std::function<bool()>& busy);
  void answer_in_background();

  NoteBoard& notes_;
  Deadlines deadlines_;
  Network network_;
  Socket socket_;
  std::string endpoint_;
  Placement placement_;
  // Messages dropped by the end of `gather`, which are not reported: agents that come before the
  // run's key is there try without it.
  uint64_t dropped_early_ = 0;
  std::atomic<int> signal_{0};
  std::jthread thread_;  // While it runs, no other thread may use `socket_` or `placement_`.
};

}  // namespace oarlock
