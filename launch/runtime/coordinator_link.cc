#include "launch/runtime/coordinator_link.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>

#include "common/formats/run_lock.h"
#include "launch/runtime/posix.h"
#include "launch/runtime/supervisor.h"

namespace oarlock {

bool require_launcher(const ChildOptions& self) {
  if (self.parent != 0) {
    if (kill(self.parent, 0) != 0 && errno == ESRCH) throw Error("the launcher has gone");
    return true;
  }
  if (const int signal = pending_stop_signal()) throw Interrupted{signal};
  return false;
}

CoordinatorLink::CoordinatorLink(const Setup& setup, ChildOptions self)
    : self_(std::move(self)),
      job_id_(setup.job_id),
      stall_(setup.job.deadlines.stall),
      coordinator_lives_(self_.run,
                         [this] {
                           return RunLock::is_held(self_.run) &&
                                  read_setup(self_.run).job_id == job_id_;
                         }),
      network_(network_for(setup, identity())),
      socket_(Socket::connect(*network_, self_.coordinator, Socket::Traffic::kControl)) {
  mailbox_.start_monitoring(setup, self_.node, network_.get());
  thread_ = std::thread([this] { send_heartbeats(); });
}

CoordinatorLink::~CoordinatorLink() {
  stopping_ = true;
  thread_.join();
}

// The kernel ends a launcher's own children with it, but neither a script that a shell has started
// nor a node that has joined.
void CoordinatorLink::require_coordinator() const {
  const Millis silence = unanswered_;
  if (silence < Millis(1000) || require_launcher(self_)) return;
  if (!coordinator_lives_.take().value_or(true))
    throw Error("the coordinator of {} has gone", self_.run.string());
  if (stall_.count() > 0 && silence > stall_) {
    throw Error("the coordinator at {} has not answered for cluster.stall_seconds",
                self_.coordinator);
  }
}

void CoordinatorLink::send_heartbeats() {
  Millis due{0};
  Millis period = kShortestBeat;
  uint64_t version = 0;
  Millis reconnect_at = kReconnectAfter;
  while (!stopping_) {
    if (unanswered_.load() >= reconnect_at) {
      reconnect_at += kReconnectAfter;
      try {
        socket_ = Socket::connect(*network_, self_.coordinator, Socket::Traffic::kControl);
      } catch (const Error&) {
        continue;  // It may have run out of descriptors. The old socket may yet do.
      }
    }
    if (mailbox_.take_urgent() || steady_now() >= due) {
      Heartbeat beat = mailbox_.heartbeat();
      if (beat.signal == 0) beat.signal = pending_stop_signal();
      beat.plan = version;
      socket_.send({{}, beat});
      if (steady_now() >= due) unanswered_ = unanswered_.load() + period;
      due = steady_now() + period;
    }
    while (const std::optional<Envelope> envelope = socket_.receive()) {
      const Message& answer = envelope->message;
      unanswered_ = Millis(0);
      reconnect_at = kReconnectAfter;
      if (const auto* ack = std::get_if<HeartbeatAck>(&answer)) period = ack->next;
      if (const auto* plan = std::get_if<Plan>(&answer)) version = std::max(version, plan->version);
      const auto* dismissal = std::get_if<Dismissal>(&answer);
      if (dismissal == nullptr || dismissal->reason.empty()) admitted_ = true;
      mailbox_.post(answer);
    }
    Socket::wait(std::array{&socket_}, mailbox_.urgent_descriptor(),
                 std::max(due - steady_now(), Millis(0)));
  }
}

}  // namespace oarlock
