#include "launch/monitor/phase_timer.h"

#include "common/core/process.h"
#include "common/net/socket.h"
#include "launch/monitor/trace.h"

namespace oarlock {

PhaseTimer::PhaseTimer() = default;
PhaseTimer::~PhaseTimer() = default;

void PhaseTimer::count_traffic(const Network* network) {
  const std::lock_guard lock(mutex_);
  network_ = network;
}

void PhaseTimer::start_trace(std::unique_ptr<TraceRecorder> recorder) {
  recorder_ = std::move(recorder);
}

void PhaseTimer::end_trace() {
  if (!recorder_) return;
  if (begun_) recorder_->add({phase_, step_, since_, Clock::now()});
  recorder_->write();
  recorder_.reset();
}

void PhaseTimer::charge(Usage& usage, Clock::time_point now) const {
  if (begun_) usage.seconds[phase_] += std::chrono::duration<double>(now - since_).count();
}

void PhaseTimer::enter(Usage::Phase phase, uint64_t step) {
  if (held_ || (phase == phase_ && step == step_)) return;
  std::unique_lock lock(mutex_);
  const TraceRecorder::Span ended{phase_, step_, since_, Clock::now()};
  const bool counted = begun_;
  charge(usage_, ended.end);
  phase_ = phase;
  step_ = step;
  since_ = ended.end;
  begun_ |= phase == Usage::kPull || phase == Usage::kPush || phase == Usage::kCompute;
  lock.unlock();
  if (!recorder_ || !counted) return;
  recorder_->add(ended);
  if (recorder_->is_whole()) end_trace();
}

void PhaseTimer::handle(const Message& message) {
  if (const auto* pull = std::get_if<Pull>(&message)) return enter(Usage::kPull, pull->step);
  if (const auto* params = std::get_if<Params>(&message)) return enter(Usage::kPull, params->step);
  if (const auto* push = std::get_if<Push>(&message)) return enter(Usage::kPush, push->step);
  if (const auto* bucket = std::get_if<GradientBucket>(&message))
    return enter(Usage::kPush, bucket->step);
  if (std::holds_alternative<ResyncRequest>(message) || std::holds_alternative<Replay>(message))
    enter(Usage::kData);
}

void PhaseTimer::await(const Progress& progress) {
  enter(progress.activity == Activity::kAwaitingParams ? Usage::kPull : Usage::kWaiting,
        progress.step);
}

void PhaseTimer::push(const Outbox& outbox) {
  uint64_t samples = 0;
  for (const Outgoing& outgoing : outbox) {
    // Every server gets the same totals.
    if (outgoing.to != outbox[0].to) break;
    if (const auto* push = std::get_if<Push>(&outgoing.message)) samples += push->totals.samples;
  }
  count_samples(samples);
  enter(Usage::kPush);
}

void PhaseTimer::count_samples(uint64_t samples) {
  const std::lock_guard lock(mutex_);
  usage_.samples += samples;
}

Usage PhaseTimer::usage() {
  const std::lock_guard lock(mutex_);
  const Clock::time_point now = Clock::now();
  // Memory is read only now and then, since in asynchronous mode there is a heartbeat for each
  // slice.
  if (now >= memory_due_) {
    usage_.resident_bytes = memory_use().resident;
    memory_due_ = now + Millis(200);
  }
  Usage usage = usage_;
  charge(usage, now);
  if (network_ != nullptr) {
    usage.sent_bytes = network_->sent_bytes();
    usage.received_bytes = network_->received_bytes();
  }
  return usage;
}

}  // namespace oarlock
