#include "launch/runtime/worker_driver.h"

#include <atomic>
#include <future>

namespace oarlock {
namespace {

constexpr Millis kPollEvery{100};

}  // namespace

WorkerDriver::WorkerDriver(ClientOptions options, WorkerTransport& transport, Hooks hooks)
    : lockstep_(options.lockstep),
      worker_(std::move(options)),
      transport_(transport),
      hooks_(std::move(hooks)) {}

bool WorkerDriver::run_until(const std::function<bool()>& done) {
  std::optional<Millis> next_poll;
  while (!dismissal_ && !(dismissal_ = transport_.exchange(worker_, outbox_))) {
    const Millis now = steady_now();
    worker_.tick(now, outbox_);
    report();
    if (!outbox_.empty()) continue;
    if (done()) return true;
    if (!next_poll || now >= *next_poll) {
      if (next_poll && hooks_.poll) hooks_.poll();
      next_poll = now + kPollEvery;
    }
    timer().await(worker_.progress());
    transport_.wait(kPollEvery);
  }
  return false;
}

Client* WorkerDriver::next_work() {
  return run_until([this] { return worker_.pending_client() != nullptr; }) ? &client() : nullptr;
}

void WorkerDriver::exchange_during(const std::function<void()>& work) {
  std::atomic<bool> ended = false;
  timer().hold_phase(true);
  std::future<bool> exchange = std::async(std::launch::async, [&] {
    return run_until([&] { return ended || worker_.pending_client() != nullptr; });
  });
  const auto end = [&] {
    ended = true;
    mailbox().wake();
    exchange.wait();
    timer().hold_phase(false);
  };
  try {
    work();
  } catch (...) {
    end();
    throw;
  }
  end();
  exchange.get();
}

bool WorkerDriver::pull(std::vector<Array<Id>> ids, Purpose purpose) {
  const auto answered = [this] { return client().need() == Client::Need::kGradient; };
  // In lockstep the script ends the job, so it must learn at once that the shards have stopped.
  // Any other worker waits for the plan or the dismissal that follows.
  const auto given_up = [this] {
    if (!lockstep_) return !client().has_ids();
    return client().need() == Client::Need::kIds ||
           client().progress().activity == Activity::kStopped;
  };
  client().give_ids(std::move(ids), outbox_, purpose);
  return run_until([&] { return answered() || given_up(); }) && answered();
}

void WorkerDriver::push(const std::vector<Push>& pushes) {
  client().give_gradient(pushes, outbox_);
  timer().push(outbox_);
}

void WorkerDriver::report() {
  Heartbeat report{.progress = worker_.progress()};
  if (hooks_.amend_report) hooks_.amend_report(report);
  mailbox().report(std::move(report));
}

}  // namespace oarlock
