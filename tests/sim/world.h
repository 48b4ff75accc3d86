#pragma once

// The simulated clock, chance and run folder.

#include <algorithm>
#include <functional>
#include <map>
#include <random>
#include <vector>

#include "tests/sim/model.h"

namespace oarlock::sim {

class World {
 public:
  explicit World(uint64_t seed) : random_(seed) {}

  // Not the standard distributions, whose results differ between libraries.
  uint64_t between(uint64_t least, uint64_t most) { return least + random_() % (most - least + 1); }
  bool chance(uint64_t percent) { return random_() % 100 < percent; }
  Millis time_between(uint64_t least, uint64_t most) { return Millis(between(least, most)); }

  Millis now() const { return now_; }
  void after(Millis delay, std::function<void()> action) {
    events_.push_back({now_ + delay, ++scheduled_, std::move(action)});
    std::push_heap(events_.begin(), events_.end());
  }
  void run_next() {
    std::pop_heap(events_.begin(), events_.end());
    const Event event = std::move(events_.back());
    events_.pop_back();
    now_ = event.time;
    event.action();
  }

  struct Checkpoint {
    State state;
    bool torn = false;
  };
  std::map<PartName, State> parts;
  std::map<PartName, Delta> deltas;
  std::map<uint64_t, Checkpoint> checkpoints;
  bool disk_full = false;
  // The run is in an object store that answers nothing until then.
  Millis store_down_until{0};
  Millis store_wait() const { return std::max(store_down_until - now_, Millis(0)); }

 private:
  struct Event {
    bool operator<(const Event& other) const {
      return std::pair(time, order) > std::pair(other.time, other.order);
    }

    Millis time;
    uint64_t order;
    std::function<void()> action;
  };

  std::mt19937_64 random_;
  Millis now_{0};
  uint64_t scheduled_ = 0;
  std::vector<Event> events_;
};

// A snapshot is read only when its save ends, so training has moved on meanwhile. A process that
// dies before then leaves nothing.
class SimDisk final : public Disk {
 public:
  SimDisk(World& world, uint64_t slowest) : world_(world), slowest_(slowest) {}

  bool is_saving() const { return snapshot_ != nullptr; }

  void start_save(std::unique_ptr<Snapshot> snapshot, const PartName& name) override;
  std::optional<Saved> take_saved() override;
  void cancel_save() override { snapshot_.reset(); }
  void remove(const PartName& name) override { world_.parts.erase(name); }
  void start_delta(Delta delta, const PartName& name, bool write) override;
  std::optional<HashedDelta> take_delta() override;
  void cancel_delta() override { delta_.reset(); }
  Totals load_checkpoint(Store& store, uint64_t step) override;
  void load_part(Store& store, const PartName& name, const FileSum& sum) override;

 private:
  World& world_;
  uint64_t slowest_;
  std::unique_ptr<Snapshot> snapshot_;
  PartName name_;
  Millis done_at_{0};
  std::optional<Delta> delta_;
  std::optional<PartName> delta_name_;  // Unset if the delta is only hashed.
  Millis delta_done_at_{0};
};

}  // namespace oarlock::sim
