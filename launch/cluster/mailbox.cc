#include "launch/cluster/mailbox.h"

#include <sys/eventfd.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <new>

#include "common/core/error.h"
#include "common/core/file.h"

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

Mailbox::Mailbox() : heartbeat_{host_name(), static_cast<uint32_t>(getpid())} {}

void Mailbox::set_endpoint(const std::string& endpoint) {
  const std::lock_guard lock(mutex_);
  heartbeat_.endpoint = endpoint;
  news_.raise();
}

void Mailbox::set_progress(const Progress& progress) {
  const std::lock_guard lock(mutex_);
  const bool ended =
      progress.activity == Activity::kStopped || progress.activity == Activity::kNotFinite;
  if (ended && progress.activity != heartbeat_.progress.activity) news_.raise();
  heartbeat_.progress = progress;
}

void Mailbox::add_saved(const SavedPart& part, const Progress& progress) {
  const std::lock_guard lock(mutex_);
  heartbeat_.saved.push_back(part);
  heartbeat_.progress = progress;
  news_.raise();
}

void Mailbox::set_failure(const Failure& failure) {
  const std::lock_guard lock(mutex_);
  heartbeat_.failure = failure;
  news_.raise();
}

std::optional<Plan> Mailbox::take_plan() {
  const std::lock_guard lock(mutex_);
  if (plan_taken_) return std::nullopt;
  plan_taken_ = true;
  new_plan_.clear();
  return plan_;
}

Heartbeat Mailbox::heartbeat() {
  const std::lock_guard lock(mutex_);
  return heartbeat_;
}

void Mailbox::post_plan(const Plan& plan) {
  const std::lock_guard lock(mutex_);
  if (plan.version <= plan_.version) return;
  plan_ = plan;
  plan_taken_ = false;
  std::erase_if(heartbeat_.saved,
                [&](const SavedPart& part) { return part.step <= plan.acknowledged; });
  new_plan_.raise();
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
