#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <mutex>

namespace oarlock {

// Counts the bytes of the old rows that a snapshot keeps, for all of a store's tables. Training
// takes from it, and the writer gives back. A Snapshot, its TableSnapshots and the Store share
// ownership. Thread-safe.
//
// There are two limits. No step starts above the lower, so a caller can know that it would wait.
// The upper, a fifth of the tables, stops a step that is too large for the gap between them.
class CopyBudget {
 public:
  static constexpr size_t kFloorBytes = size_t{1} << 22;

  explicit CopyBudget(size_t table_bytes)
      : step_limit_(std::max(table_bytes / 6, kFloorBytes)),
        limit_(step_limit_ + std::max(table_bytes / 30, kFloorBytes)) {}

  size_t used() const { return used_; }
  bool holds_back_steps() const { return used_ >= step_limit_; }
  void wait_to_start_step() { wait_below(step_limit_); }

  // Returns false, and takes nothing, if the upper limit has been reached.
  bool try_take(size_t bytes) {
    if (used_ >= limit_) return false;
    used_ += bytes;
    return true;
  }
  void wait_to_take() { wait_below(limit_); }

  void give_back(size_t bytes) {
    const std::lock_guard lock(mutex_);
    used_ -= bytes;
    fell_.notify_all();
  }

 private:
  void wait_below(size_t limit) {
    if (used_ < limit) return;
    std::unique_lock lock(mutex_);
    fell_.wait(lock, [&] { return used_ < limit; });
  }

  size_t step_limit_;
  size_t limit_;
  std::atomic<size_t> used_{0};  // Falls only under `mutex_`.
  std::mutex mutex_;
  std::condition_variable fell_;
};

}  // namespace oarlock
