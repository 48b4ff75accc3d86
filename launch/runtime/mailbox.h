#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "common/protocol/messages.h"
#include "launch/monitor/phase_timer.h"

namespace oarlock {

class NodeLog;
struct Setup;

// A descriptor that is readable from `raise` until `clear`.
class Event {
 public:
  Event();
  ~Event();
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  void raise() const;
  bool clear() const;  // Returns whether it was raised.
  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

// Passes a node's reports and the coordinator's answers between the thread that does the node's
// work and the one that talks to the coordinator, so that a long step never delays a heartbeat. A
// CoordinatorLink owns it, and its heartbeat thread does the talking; or a LocalCluster does, and
// the coordinator's thread calls it directly. The methods are grouped by the thread that may call
// them.
class Mailbox {
 public:
  // What the coordinator has said since the working thread last looked.
  struct Mail {
    std::optional<Plan> plan;
    std::optional<Dismissal> dismissal;  // Once there is one, it stays, and no plan comes with it.
  };

  // If `sharing` is given, this mailbox and that one raise the same urgent_descriptor.
  explicit Mailbox(const Mailbox* sharing = nullptr);
  ~Mailbox();

  // For the working thread.
  // Begins the node's log and, if the job asks for one, its trace. Call it again once scripts have
  // declared their job. The traffic of `network`, if given, is counted, so it must outlive the
  // calls of `heartbeat`.
  void start_monitoring(const Setup& setup, const NodeId& node, const Network* network = nullptr);
  // Ends the node's log and its trace. Taking a dismissal does so too.
  void sign_off(const std::string& reason = "");
  PhaseTimer& timer() { return timer_; }
  void set_endpoint(const std::string& endpoint);
  // Takes the progress, the saved parts and any failure.
  void report(Heartbeat report);
  // Reports a failure that the node cannot go on from.
  void set_failure(const Failure& failure);
  Mail take_mail();  // It also clears a wake.
  bool has_dismissal();
  int wake_descriptor() const { return wake_.descriptor(); }

  // For any thread.
  void wake();
  void set_signal(int signal);  // Reports a signal, which asks the job to stop.
  // Increment it during a long step, save or restore, to show the coordinator that the node is not
  // stuck. It is sent as Heartbeat::work.
  std::atomic<uint64_t>& progress_counter() { return progress_counter_; }

  // For the talking thread.
  Heartbeat heartbeat();
  void post(const Message& message);  // It keeps only a newer plan, or a dismissal.
  // Readable when the heartbeat has a change that should not wait for the next beat.
  int urgent_descriptor() const { return urgent_->descriptor(); }
  bool take_urgent() const { return urgent_->clear(); }

 private:
  std::mutex mutex_;
  Heartbeat heartbeat_;
  Plan plan_;
  bool plan_taken_ = true;
  std::optional<Dismissal> dismissal_;
  bool woken_ = false;
  std::atomic<uint64_t> progress_counter_{0};
  std::shared_ptr<Event> urgent_;
  Event wake_;
  PhaseTimer timer_;
  std::unique_ptr<NodeLog> log_;
};

}  // namespace oarlock
