#pragma once

#include <algorithm>
#include <functional>
#include <list>
#include <memory>
#include <span>
#include <vector>

#include "worker/kernels/gpu/staging.h"

namespace oarlock::gpu {

// Waits until `done` holds. It spins at first, since most waits for a device are shorter than a
// sleep.
void await(const std::function<bool()>& done);

// Collects commands for one device, and hands them over in lists. A list that keeps coming back is
// captured, as a CUDA graph, and from then on costs one launch. GpuKernels owns it. For one thread
// at a time.
class Queue {
 public:
  explicit Queue(Device& device) : device_(device), inputs_(device), results_(device) {}
  ~Queue();
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;

  Device& device() { return device_; }

  // Device memory. Once released it stays until the next `finish`, for commands that still use it.
  std::shared_ptr<void> allocate(size_t bytes);

  // An array for the host to fill before the next `flush`. Commands may read it until `finish`.
  template <typename T>
  HostDevicePair<T> input(size_t count) {
    return typed<T>(inputs_.take(count * sizeof(T)));
  }
  template <typename T>
  const T* place(const T* values, size_t count) {
    const HostDevicePair<T> pair = input<T>(count);
    std::copy_n(values, count, pair.host);
    return pair.device;
  }
  // An array for commands to fill. The host may read it from one `finish` to the next.
  template <typename T>
  HostDevicePair<T> result(size_t count) {
    return typed<T>(results_.take(count * sizeof(T)));
  }

  void add(const Command& command);
  void add(const Link& link, size_t count);

  // Starts what has been added.
  void flush();
  // Flushes, and then starts a copy to the host, which `finish` also waits for.
  Mark download(const void* from, void* pinned, size_t bytes);
  // Flushes, and starts the download of the results. Nothing may be added until `finish`.
  void close();
  void finish();
  // After a failure: drops what has not been started, and waits for the rest.
  void abandon() noexcept;

 private:
  struct Seen {
    std::vector<Command> commands;
    size_t times = 0;
    std::function<void()> replay;
  };

  template <typename T>
  static HostDevicePair<T> typed(const HostDevicePair<std::byte>& pair) {
    return {reinterpret_cast<T*>(pair.host), reinterpret_cast<T*>(pair.device)};
  }
  void run_commands();

  Device& device_;
  std::vector<std::shared_ptr<void>> memory_;
  Staging inputs_;
  Staging results_;
  std::vector<Command> commands_;
  std::list<Seen> seen_;  // Recent lists of commands, the latest first.
  std::vector<Mark> downloads_;
};

// An array in a device's memory. When `reserve` has to grow it, it takes room to spare and the
// values are lost.
template <typename T>
class DeviceArray {
 public:
  T* reserve(Queue& queue, size_t count) {
    if (count > capacity_ || !memory_) {
      const size_t capacity = count + (memory_ ? count / 4 : 0);
      memory_ = queue.allocate(capacity * sizeof(T));
      capacity_ = capacity;
    }
    return data();
  }
  T* data() const { return static_cast<T*>(memory_.get()); }

 private:
  std::shared_ptr<void> memory_;
  size_t capacity_ = 0;
};

}  // namespace oarlock::gpu
