#include "worker/kernels/gpu/queue.h"

#include <chrono>
#include <thread>

namespace oarlock::gpu {
namespace {

// Capturing costs as much as running a list several times.
constexpr size_t kShortestCaptured = 3;
constexpr size_t kTimesBeforeCapture = 2;
constexpr size_t kMostCommandsKept = size_t{1} << 15;

bool is_empty(const Command& command) {
  const auto empty = [](const auto& c) {
    if constexpr (requires { c.teams(); }) {
      return c.teams() == 0;
    } else if constexpr (requires { c.threads(); }) {
      return c.threads() == 0;
    } else {
      return c.m * c.n * c.count == 0;
    }
  };
  return std::visit(empty, command);
}

}  // namespace

void await(const std::function<bool()>& done) {
  const auto start = std::chrono::steady_clock::now();
  while (!done()) {
    // After 20 ms, a sleep adds at most a hundredth to the wait.
    if (std::chrono::steady_clock::now() - start < std::chrono::milliseconds(20)) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  }
}

Queue::~Queue() { abandon(); }

std::shared_ptr<void> Queue::allocate(size_t bytes) {
  return memory_.emplace_back(device_.allocate(std::max<size_t>(bytes, 1)));
}

void Queue::add(const Command& command) {
  if (!is_empty(command)) commands_.push_back(command);
}

void Queue::add(const Link& link, size_t count) {
  Chain* last = commands_.empty() ? nullptr : std::get_if<Chain>(&commands_.back());
  if (last == nullptr || !last->extend(link, count)) add(Chain{count, 1, {link}});
}

void Queue::flush() {
  inputs_.for_each_new([&](const HostDevicePair<std::byte>& pair, size_t bytes) {
    device_.upload(pair.host, pair.device, bytes);
  });
  if (commands_.size() >= kShortestCaptured) {
    run_commands();
  } else if (!commands_.empty()) {
    device_.run(commands_);
  }
  commands_.clear();
}

void Queue::run_commands() {
  auto found = std::find_if(seen_.begin(), seen_.end(),
                            [&](const Seen& seen) { return seen.commands == commands_; });
  if (found == seen_.end()) {
    size_t kept = 0;
    seen_.remove_if(
        [&](const Seen& seen) { return (kept += seen.commands.size()) > kMostCommandsKept; });
    found = seen_.insert(seen_.end(), {commands_});
  }
  seen_.splice(seen_.begin(), seen_, found);
  if (found->times++ == kTimesBeforeCapture) {
    try {
      found->replay = device_.capture(commands_);
    } catch (const std::runtime_error&) {
      // Without a graph the kernels start one by one. If the device has failed, that will throw.
    }
  }
  found->replay ? found->replay() : device_.run(commands_);
}

Mark Queue::download(const void* from, void* pinned, size_t bytes) {
  flush();
  return downloads_.emplace_back(device_.download(from, pinned, bytes));
}

void Queue::close() {
  flush();
  results_.for_each_new([&](const HostDevicePair<std::byte>& pair, size_t bytes) {
    download(pair.device, pair.host, bytes);
  });
}

void Queue::finish() {
  close();
  await(device_.mark());
  for (const Mark& download : downloads_) await(download);
  downloads_.clear();
  inputs_.reset();
  results_.reset();
  // A graph may not outlast memory that it uses, even if the address comes back.
  if (std::erase_if(memory_, [](const auto& block) { return block.use_count() == 1; }) > 0) {
    seen_.clear();
  }
}

void Queue::abandon() noexcept {
  commands_.clear();
  inputs_.forget();
  results_.forget();
  try {
    finish();
  } catch (const std::exception&) {
    // The device has failed, and does no more. The first failure is the one to report.
  }
}

}  // namespace oarlock::gpu
