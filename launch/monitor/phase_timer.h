#pragma once

#include <chrono>
#include <memory>
#include <mutex>

#include "common/protocol/messages.h"

namespace oarlock {

class Network;
class TraceRecorder;

// Counts what a node uses. Its working thread is always in one phase, and says when that changes,
// which costs a reading of the clock. `usage` is for any thread, and the rest for that one.
class PhaseTimer {
 public:
  using Clock = std::chrono::steady_clock;

  PhaseTimer();
  ~PhaseTimer();

  // `network` must outlive the calls of `usage`.
  void count_traffic(const Network* network);
  void start_trace(std::unique_ptr<TraceRecorder> recorder);
  // Writes what has been recorded, unless that has been done.
  void end_trace();

  void enter(Usage::Phase phase, uint64_t step);
  void enter(Usage::Phase phase) { enter(phase, step_); }
  // The phase that a message belongs to, if any, for whoever is about to send or handle it.
  void handle(const Message& message);
  // For a worker that has nothing to do.
  void await(const Progress& progress);
  // For a worker that has just put its gradient in an empty outbox. It counts the samples too.
  void push(const Outbox& outbox);
  void count_samples(uint64_t samples);

  // Up to this moment, so a phase that lasts long shows while it does.
  Usage usage();

 private:
  void charge(Usage& usage, Clock::time_point now) const;

  std::mutex mutex_;
  Usage usage_;
  Usage::Phase phase_ = Usage::kWaiting;
  uint64_t step_ = 0;
  Clock::time_point since_ = Clock::now();
  bool begun_ = false;  // The wait for a job to start is no part of a step.
  Clock::time_point memory_due_;
  const Network* network_ = nullptr;
  std::unique_ptr<TraceRecorder> recorder_;
};

}  // namespace oarlock
