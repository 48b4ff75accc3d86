#pragma once

#include <memory>
#include <set>
#include <span>
#include <vector>

#include "common/protocol/messages.h"
#include "worker/kernels/gpu/queue.h"

namespace oarlock::gpu {

// A group of GPUs whose every exchange has a deadline. Any failure ends the group, because a GPU
// may be left waiting for its peers for ever; the next exchange starts another.
class Exchange {
 public:
  Exchange(Platform& platform, Millis deadline) : platform_(platform), deadline_(deadline) {}

  // Only while nothing is under way.
  void add(Device& device);

  // As Group's. What was given to the devices before comes first.
  void broadcast(std::span<float* const> arrays, size_t count);
  void move(size_t sender, const float* from, size_t receiver, float* to, size_t count);

  // Waits for the exchanges so far. Each one's time runs from when its devices get to it.
  void finish();
  void abandon();

 private:
  struct Pending {
    const char* what;
    std::vector<size_t> devices;
    std::vector<Mark> begun;
    std::vector<Mark> ended;
  };

  void start(Pending pending, const std::function<void()>& call);
  void await_in_time(const Pending& pending, const std::function<bool()>& done);

  Platform& platform_;
  Millis deadline_;
  std::vector<Device*> devices_;
  std::unique_ptr<Group> group_;
  std::set<std::vector<size_t>> connected_;  // The devices of each kind of exchange so far.
  std::vector<Pending> pending_;
};

}  // namespace oarlock::gpu
