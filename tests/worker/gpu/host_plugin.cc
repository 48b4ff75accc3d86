// A stand-in for the CUDA plug-in, which runs the same functors on the host. It is as awkward as a
// GPU may be: nothing runs until it is waited for, and a download runs as late as it can.
//
// OARLOCK_HOST_GPUS sets the number of devices, OARLOCK_HOST_GPU_BYTES the memory of each, and
// OARLOCK_HOST_HANG (connect, broadcast or move) makes that exchange never end.

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <optional>
#include <vector>

#include "common/core/thread_pool.h"
#include "tests/worker/gpu/host_launcher.h"
#include "tests/worker/gpu/host_memory.h"

namespace oarlock::gpu {
namespace {

size_t setting(const char* name, size_t usual) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoul(text) : usual;
}

bool hangs(std::string_view exchange) {
  const char* text = std::getenv("OARLOCK_HOST_HANG");
  return text != nullptr && text == exchange;
}

// Work in order. A task returns false while it has to wait.
struct Stream {
  Mark mark() {
    const auto reached = std::make_shared<bool>(false);
    tasks.emplace_back([reached] { return *reached = true; });
    return [reached] { return *reached; };
  }

  bool advance() {
    if (tasks.empty()) return false;
    std::function<bool()> task = std::move(tasks.front());
    tasks.pop_front();
    if (task()) return true;
    tasks.push_front(std::move(task));
    return false;
  }

  std::deque<std::function<bool()>> tasks;
};

class HostDevice final : public Device {
 public:
  using All = std::vector<HostDevice*>;

  HostDevice(size_t ordinal, std::shared_ptr<All> all) : ordinal_(ordinal), all_(std::move(all)) {
    all_->push_back(this);
  }
  ~HostDevice() override { std::erase(*all_, this); }

  std::string name() const override { return "GPU " + std::to_string(ordinal_) + " (stand-in)"; }

  std::shared_ptr<void> allocate(size_t bytes) override {
    const size_t total = setting("OARLOCK_HOST_GPU_BYTES", size_t{1} << 33);
    if (memory_->used() + bytes > total) {
      throw OutOfMemory(name(), bytes, total - std::min(total, memory_->used()), total);
    }
    return memory_->allocate(bytes);
  }

  std::shared_ptr<void> allocate_pinned(size_t bytes) override { return allocate_poisoned(bytes); }

  void upload(const void* pinned, void* to, size_t bytes) override {
    add(compute_, [=] { std::memcpy(host_address(to, bytes), pinned, bytes); });
  }

  void run(std::span<const Command> commands) override {
    for (const Command& command : commands) add(compute_, [command] { run_on_host(command); });
  }

  std::function<void()> capture(std::span<const Command> commands) override {
    return [this, kept = std::vector(commands.begin(), commands.end())] { run(kept); };
  }

  Mark mark() override { return advancing(compute_.mark(), nullptr); }

  Mark download(const void* from, void* pinned, size_t bytes) override {
    downloads_.tasks.push_back(compute_.mark());
    add(downloads_, [=] { std::memcpy(pinned, host_address(from, bytes), bytes); });
    return advancing(downloads_.mark(), &downloads_);
  }

  void wait_for(std::function<bool()> ready) { compute_.tasks.push_back(std::move(ready)); }
  void then(std::function<void()> work) { add(compute_, std::move(work)); }

 private:
  void add(Stream& stream, std::function<void()> work) {
    stream.tasks.emplace_back([this, work = std::move(work)] {
      const HostMemory::Use use(*memory_);
      const FlushSubnormals flush;
      work();
      return true;
    });
  }

  Mark advancing(Mark reached, Stream* downloads) {
    return [all = all_, reached = std::move(reached), downloads] {
      for (bool moved = true; moved;) {
        moved = false;
        for (HostDevice* device : *all) moved |= device->compute_.advance();
      }
      while (downloads != nullptr && !reached() && downloads->advance()) {
      }
      return reached();
    };
  }

  size_t ordinal_;
  std::shared_ptr<All> all_;
  std::shared_ptr<HostMemory> memory_ = std::make_shared<HostMemory>();
  Stream compute_;
  Stream downloads_;
};

class HostGroup final : public Group {
 public:
  explicit HostGroup(std::span<Device* const> devices) {
    for (Device* device : devices) devices_.push_back(static_cast<HostDevice*>(device));
  }
  ~HostGroup() override { *aborted_ = true; }

  bool settled() override { return !hangs("connect"); }

  void broadcast(std::span<float* const> arrays, size_t count) override {
    for (size_t i = 1; i < devices_.size(); ++i) {
      pass(0, arrays[0], i, arrays[i], count, hangs("broadcast"));
    }
  }

  void move(size_t sender, const float* from, size_t receiver, float* to, size_t count) override {
    pass(sender, from, receiver, to, count, hangs("move"));
  }

 private:
  // As in NCCL, each side waits for the other.
  void pass(size_t sender, const float* from, size_t receiver, float* to, size_t count, bool hang) {
    struct Transfer {
      std::vector<float> values;
      bool taken = false;
    };
    const auto transfer = std::make_shared<Transfer>();
    const size_t bytes = count * sizeof(float);
    devices_[sender]->then([=] {
      const auto* values = static_cast<const float*>(host_address(from, bytes));
      if (!hang) transfer->values.assign(values, values + count);
    });
    devices_[sender]->wait_for(
        [=, aborted = aborted_] { return sender == receiver || transfer->taken || *aborted; });
    devices_[receiver]->wait_for(
        [=, aborted = aborted_] { return !transfer->values.empty() || *aborted; });
    devices_[receiver]->then([=] {
      std::copy(transfer->values.begin(), transfer->values.end(),
                static_cast<float*>(host_address(to, bytes)));
      transfer->taken = true;
    });
  }

  std::vector<HostDevice*> devices_;
  std::shared_ptr<bool> aborted_ = std::make_shared<bool>(false);
};

class HostPlatform final : public Platform {
 public:
  size_t device_count() override { return setting("OARLOCK_HOST_GPUS", 1); }
  std::unique_ptr<Device> open(size_t ordinal) override {
    return std::make_unique<HostDevice>(ordinal, all_);
  }
  std::unique_ptr<Group> connect(std::span<Device* const> devices) override {
    return std::make_unique<HostGroup>(devices);
  }

 private:
  std::shared_ptr<HostDevice::All> all_ = std::make_shared<HostDevice::All>();
};

}  // namespace

Platform* oarlock_gpu_platform(const char* build) {
  return build == std::string_view(OARLOCK_GPU_BUILD) ? new HostPlatform : nullptr;
}

}  // namespace oarlock::gpu
