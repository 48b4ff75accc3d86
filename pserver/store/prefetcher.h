#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>

#include "pserver/table/scatter_reader.h"

namespace oarlock {

// Reads records of a SpillFile on a thread of its own, in the order in which they are asked for. A
// Spill owns it, and calls it on one thread at a time.
class Prefetcher {
 public:
  // `file` must outlive it.
  explicit Prefetcher(const SpillFile& file) : reader_(file), thread_([this] { run(); }) {}
  // It finishes the reads that are under way, and drops the others.
  ~Prefetcher() {
    {
      const std::lock_guard lock(mutex_);
      closing_ = true;
    }
    wanted_.notify_one();
    thread_.join();
  }
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;

  // The reads' buffers must stay until the result is ready, or the Prefetcher is gone.
  std::future<void> start(std::vector<ScatterReader::Read> reads) {
    const std::lock_guard lock(mutex_);
    tasks_.emplace_back([this, reads = std::move(reads)]() mutable { reader_.read(reads); });
    wanted_.notify_one();
    return tasks_.back().get_future();
  }

 private:
  void run() {
    while (true) {
      std::unique_lock lock(mutex_);
      wanted_.wait(lock, [this] { return closing_ || !tasks_.empty(); });
      if (closing_) return;
      std::packaged_task<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
    }
  }

  ScatterReader reader_;
  std::mutex mutex_;  // Guards the next two.
  std::deque<std::packaged_task<void()>> tasks_;
  bool closing_ = false;
  std::condition_variable wanted_;
  std::thread thread_;
};

}  // namespace oarlock
