#include "launch/cluster/mailbox.h"

#include <sys/eventfd.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <new>
#include <utility>

#include "common/core/error.h"
#include "common/core/file.h"
#include "launch/control/roster.h"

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
      news_(sharing != nullptr ? sharing->news_ : std::make_shared<Event>()) {}

void Mailbox::set_endpoint(const std::string& endpoint) {
  const std::lock_guard lock(mutex_);
  heartbeat_.endpoint = endpoint;
  news_->raise();
}

void Mailbox::report(Heartbeat report) {
  const std::lock_guard lock(mutex_);
  if (is_news(heartbeat_, report)) news_->raise();
  ++heartbeat_.turns;
  heartbeat_.progress = report.progress;
  heartbeat_.saved = std::move(report.saved);
  heartbeat_.failure = std::move(report.failure);
}

void Mailbox::set_failure(const Failure& failure) {
  const std::lock_guard lock(mutex_);
  heartbeat_.failure = failure;
  news_->raise();
}

void Mailbox::set_signal(int signal) {
  const std::lock_guard lock(mutex_);
  heartbeat_.signal = signal;
  news_->raise();
}

std::optional<Plan> Mailbox::take_plan() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(woken_, false)) wake_.clear();
  if (std::exchange(plan_taken_, true)) return std::nullopt;
  return plan_;
}

void Mailbox::wake() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(woken_, true)) wake_.raise();
}

Heartbeat Mailbox::heartbeat() {
  const std::lock_guard lock(mutex_);
  ++heartbeat_.number;
  heartbeat_.work = pulse_;
  return heartbeat_;
}

void Mailbox::post_plan(const Plan& plan) {
  {
    const std::lock_guard lock(mutex_);
    if (plan.version <= plan_.version) return;
    plan_ = plan;
    plan_taken_ = false;
  }
  wake();
}

std::string host_name() {
  utsname names{};
  uname(&names);
  return names.nodename;
}

Millis steady_now() {
  return std::chrono::duration_cast<Millis>(std::chrono::steady_clock::now().time_since_epoch());
}

Failure current_failure() {
  try {
    throw;
  } catch (const InputError& error) {
    return {error.what(), true};
  } catch (const std::bad_alloc&) {
    return {"out of memory"};
  } catch (const std::exception& error) {
    return {error.what()};
  }
}

}  // namespace oarlock
