#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace oarlock {

// The processors that this process may use.
size_t available_cores();

// While a FlushSubnormals lives, the thread that made it treats subnormal floats as zero. Decaying
// optimizer state ends up subnormal, where some processors run a hundred times slower. The mode
// changes bits, so all training arithmetic runs under it, on every thread.
class FlushSubnormals {
 public:
  FlushSubnormals();
  ~FlushSubnormals();
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;

 private:
  unsigned saved_ = 0;
};

// Runs numbered tasks on the calling thread and `threads - 1` others. Where the cut can change
// bits, tasks must be cut by the work's shape alone, never by the thread count.
//
// Each node, Session, scorer or command that computes owns a pool, and passes it by reference to
// the objects that work for it. Any thread may call `run`.
class ThreadPool {
 public:
  // Throws Error if the system refuses a thread.
  explicit ThreadPool(size_t threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  // From now on each finished task increments `*progress_counter`, unless that is null. Call it
  // only while no task runs.
  void set_progress_counter(std::atomic<uint64_t>* progress_counter) {
    progress_counter_ = progress_counter;
  }

  size_t threads() const { return helpers_.size() + 1; }

  // The number of threads that a call of `run` would get now.
  size_t free_threads() const { return busy_.load() ? 1 : threads(); }

  // Calls task(0) ... task(count - 1) under FlushSubnormals and waits for them. If some throw, one
  // of the exceptions is rethrown. A call made while the pool is busy, as from inside a task, runs
  // on its own thread alone. Allocates nothing.
  template <typename Task>
  void run(size_t count, const Task& task) {
    run_erased(count, &task, [](const void* f, size_t i) { (*static_cast<const Task*>(f))(i); });
  }

 private:
  using Call = void (*)(const void*, size_t);

  void run_erased(size_t count, const void* task, Call call);
  void run_one(Call call, const void* task, size_t i);
  void work();
  void help();
  void stop();

  std::atomic<uint64_t>* progress_counter_ = nullptr;
  std::vector<std::thread> helpers_;
  std::atomic<bool> busy_{false};
  std::atomic<bool> stopping_{false};
  std::atomic<uint32_t> round_{0};       // Helpers sleep on this.
  std::atomic<uint32_t> unfinished_{0};  // The caller sleeps on this.
  std::atomic<uint32_t> unclaimed_{0};

  // Written before `unclaimed_` is raised, and read only after a successful claim.
  const void* task_ = nullptr;
  Call call_ = nullptr;
  size_t count_ = 0;

  std::mutex failure_mutex_;
  std::exception_ptr failure_;
};

}  // namespace oarlock
