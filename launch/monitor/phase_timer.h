#pragma once

#include <chrono>
#include <memory>
#include <mutex>

#include "common/protocol/messages.h"

namespace oarlock {

class Network;
class TraceRecorder;

// Measures a node's Usage: its time in each phase, samples, memory and traffic. The node's working
// thread is always in one phase, and says when that changes, which costs a reading of the clock.
//
// The node's Mailbox owns it. Any thread may call `usage`; the other methods are for the working
// thread.
class PhaseTimer {
 public:
  using Clock = std::chrono::steady_clock;

  PhaseTimer();
  ~PhaseTimer();

  // `network` must outlive the calls of `usage`.
  void count_traffic(const Network* network);
  void start_trace(std::unique_ptr<TraceRecorder> recorder);
  // Writes this node's part of the trace, if one is being recorded, and stops recording.
  void end_trace();

  void enter(Usage::Phase phase, uint64_t step);
  void enter(Usage::Phase phase) { enter(phase, step_); }
  // While held, the phase does not change.
  void hold_phase(bool held) { held_ = held; }
  // Enters the phase that `message` belongs to, if any. Call it just before sending or handling the
  // message.
  void handle(const Message& message);
  // Enters the phase of an idle worker: kPull if it waits for parameters, or else kWaiting.
  void await(const Progress& progress);
  // Enters kPush and counts the samples. Call it when a worker has just put its gradient in an
  // empty outbox.
  void push(const Outbox& outbox);
  void count_samples(uint64_t samples);

  // The totals up to this moment, so a phase that lasts long shows while it does.
  Usage usage();

 private:
  void charge(Usage& usage, Clock::time_point now) const;

  std::mutex mutex_;
  Usage usage_;
  Usage::Phase phase_ = Usage::kWaiting;
  uint64_t step_ = 0;
  Clock::time_point since_ = Clock::now();
  bool begun_ = false;  // The wait for a job to start is no part of a step.
  bool held_ = false;
  Clock::time_point memory_due_;
  const Network* network_ = nullptr;
  std::unique_ptr<TraceRecorder> recorder_;
};

}  // namespace oarlock
