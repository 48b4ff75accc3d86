#pragma once

#include <atomic>
#include <mutex>
#include <thread>

namespace oarlock {

// A mutex between one urgent thread and a background thread that takes it again and again, for
// microseconds each time. A plain mutex would put the urgent thread to sleep, and then let the
// other win it back before the sleeper woke. A TableSnapshot owns it: training is the urgent side,
// and the snapshot's reader the background one.
class PriorityMutex {
 public:
  // For the urgent thread.
  void lock() {
    constexpr int kTries = 4096;
    wanted_.store(true, std::memory_order_relaxed);
    for (int i = 0; i < kTries; ++i) {
      if (mutex_.try_lock()) return;
    }
    mutex_.lock();
  }
  void unlock() {
    wanted_.store(false, std::memory_order_relaxed);
    mutex_.unlock();
  }

  std::unique_lock<std::mutex> lock_in_background() {
    while (wanted_.load(std::memory_order_relaxed)) std::this_thread::yield();
    return std::unique_lock(mutex_);
  }

 private:
  std::mutex mutex_;
  std::atomic<bool> wanted_{false};
};

}  // namespace oarlock
