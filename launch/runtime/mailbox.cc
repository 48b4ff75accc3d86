#include "launch/runtime/mailbox.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <utility>

#include "common/core/error.h"
#include "common/core/file.h"
#include "common/core/process.h"
#include "launch/monitor/node_log.h"
#include "launch/monitor/trace.h"
#include "launch/run/setup.h"

namespace oarlock {

Event::Event() : descriptor_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (descriptor_ < 0) throw Error("cannot create an event: {}", system_reason());
}

Event::~Event() { close(descriptor_); }

void Event::raise() const { eventfd_write(descriptor_, 1); }

bool Event::clear() const {
  eventfd_t count = 0;
  return eventfd_read(descriptor_, &count) == 0;
}

Mailbox::Mailbox(const Mailbox* sharing)
    : heartbeat_{host_name(), static_cast<uint32_t>(getpid())},
      urgent_(sharing != nullptr ? sharing->urgent_ : std::make_shared<Event>()) {}

Mailbox::~Mailbox() { sign_off(); }

void Mailbox::start_monitoring(const Setup& setup, const NodeId& node, const Network* network) {
  if (!log_) log_ = std::make_unique<NodeLog>(setup.run, node, host_name());
  timer_.count_traffic(network);
  if (setup.job.monitor.trace)
    timer_.start_trace(
        std::make_unique<TraceRecorder>(setup.run, node, host_name(), setup.first_step));
}

void Mailbox::sign_off(const std::string& reason) {
  timer_.end_trace();
  if (log_) log_->end(reason);
  log_.reset();
}

void Mailbox::set_endpoint(const std::string& endpoint) {
  if (log_) log_->listen(endpoint);
  const std::lock_guard lock(mutex_);
  heartbeat_.endpoint = endpoint;
  urgent_->raise();
}

void Mailbox::report(Heartbeat report) {
  if (log_) log_->report(report);
  const std::lock_guard lock(mutex_);
  if (is_urgent(heartbeat_, report)) urgent_->raise();
  ++heartbeat_.turns;
  heartbeat_.progress = std::move(report.progress);
  heartbeat_.saved = std::move(report.saved);
  heartbeat_.deltas = std::move(report.deltas);
  heartbeat_.failure = std::move(report.failure);
}

void Mailbox::set_failure(const Failure& failure) {
  // The log and the trace come first, since the coordinator ends a process that has failed.
  if (log_) log_->fail(failure);
  timer_.end_trace();
  const std::lock_guard lock(mutex_);
  heartbeat_.failure = failure;
  urgent_->raise();
}

void Mailbox::set_signal(int signal) {
  const std::lock_guard lock(mutex_);
  heartbeat_.signal = signal;
  urgent_->raise();
}

bool Mailbox::has_dismissal() {
  const std::lock_guard lock(mutex_);
  return dismissal_.has_value();
}

Mailbox::Mail Mailbox::take_mail() {
  std::unique_lock lock(mutex_);
  if (std::exchange(woken_, false)) wake_.clear();
  Mail mail{.dismissal = dismissal_};
  if (!std::exchange(plan_taken_, true) && !dismissal_) mail.plan = plan_;
  lock.unlock();  // A slow disk must delay no heartbeat.
  if (mail.dismissal) sign_off(mail.dismissal->reason);
  if (mail.plan && log_) log_->follow(*mail.plan);
  return mail;
}

void Mailbox::wake() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(woken_, true)) wake_.raise();
}

Heartbeat Mailbox::heartbeat() {
  const std::lock_guard lock(mutex_);
  heartbeat_.usage = timer_.usage();
  ++heartbeat_.number;
  heartbeat_.work = progress_counter_;
  return heartbeat_;
}

void Mailbox::post(const Message& message) {
  {
    const std::lock_guard lock(mutex_);
    if (dismissal_) return;
    if (const auto* dismissal = std::get_if<Dismissal>(&message)) {
      dismissal_ = *dismissal;
    } else {
      const auto* plan = std::get_if<Plan>(&message);
      if (plan == nullptr || plan->version <= plan_.version) return;
      plan_ = *plan;
      plan_taken_ = false;
    }
  }
  wake();
}

}  // namespace oarlock
