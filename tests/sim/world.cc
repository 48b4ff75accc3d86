#include "tests/sim/world.h"

#include "common/core/error.h"

namespace oarlock::sim {

void SimDisk::start_save(std::unique_ptr<Snapshot> snapshot, const PartName& name) {
  if (snapshot_) throw Error("two saves at once");
  snapshot_ = std::move(snapshot);
  name_ = name;
  done_at_ = world_.now() + world_.time_between(0, slowest_);
}

std::optional<Disk::Saved> SimDisk::take_saved() {
  if (!snapshot_ || world_.now() < std::max(done_at_, world_.store_down_until)) return std::nullopt;
  const std::unique_ptr<Snapshot> snapshot = std::move(snapshot_);
  if (world_.disk_full) return Saved{.error = "the disk is full"};
  return Saved{{1, (world_.parts[name_] = State::of(*snapshot)).checksum()}};
}

void SimDisk::start_delta(Delta delta, const PartName& name, bool write) {
  if (delta_) throw Error("two deltas at once");
  delta_ = std::move(delta);
  delta_name_ = write ? std::optional(name) : std::nullopt;
  delta_done_at_ = world_.now() + world_.time_between(0, slowest_ / 4);
}

std::optional<Disk::HashedDelta> SimDisk::take_delta() {
  if (!delta_ || world_.now() < delta_done_at_) return std::nullopt;
  Delta delta = *std::exchange(delta_, std::nullopt);
  delta.tables[0].sort(kDim);
  const HashedDelta hashed{checksum_of(delta), delta_name_ && !world_.disk_full};
  if (hashed.written) world_.deltas[*delta_name_] = std::move(delta);
  return hashed;
}

Totals SimDisk::load_checkpoint(Store& store, uint64_t step) {
  const auto found = world_.checkpoints.find(step);
  if (found == world_.checkpoints.end())
    throw InputError("there is no checkpoint of step {}", step);
  if (found->second.torn) throw InputError("the checkpoint of step {} is damaged", step);
  found->second.state.put_into(store);
  return {};
}

void SimDisk::load_part(Store& store, const PartName& name, const FileSum& sum) {
  const auto found = world_.parts.find(name);
  if (found == world_.parts.end() || found->second.checksum() != sum.checksum) {
    throw InputError("there is no sound seed of step {}", name.step);
  }
  found->second.put_into(store);
}

}  // namespace oarlock::sim
