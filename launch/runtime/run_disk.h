#pragma once

#include <atomic>
#include <thread>

#include "common/formats/checkpoint.h"
#include "common/formats/checkpoint_folder.h"
#include "launch/run/setup.h"
#include "launch/runtime/mailbox.h"
#include "pserver/node/disk.h"

namespace oarlock {

// A server's files in the run folder, written on a thread of their own. The ServerNode owns it, and
// its Server calls it on the server's working thread.
class RunDisk final : public Disk {
 public:
  // The progress counter of `mailbox` rises for each chunk read or written, and the mailbox is
  // woken when a save has ended. Throws if this process could not write a checkpoint, so that no
  // job trains in vain.
  RunDisk(const RunSpec& spec, Mailbox& mailbox);
  ~RunDisk() override {
    RunDisk::cancel_save();
    RunDisk::cancel_delta();
  }

  void start_save(std::unique_ptr<Snapshot> snapshot, const PartName& name) override;
  std::optional<Saved> take_saved() override;
  void cancel_save() override;
  void remove(const PartName& name) override;
  void start_delta(Delta delta, const PartName& name, bool write) override;
  std::optional<HashedDelta> take_delta() override;
  void cancel_delta() override;
  Totals load_checkpoint(Store& store, uint64_t step) override;
  void load_part(Store& store, const PartName& name, const FileSum& sum) override;

 private:
  std::unique_ptr<Checkpoint> base_for(const PartName& name, const Range& partitions,
                                       const Poll& poll) const;
  Path destination_of(const PartName& name, size_t shard) const;

  CheckpointFolder folder_;
  Mailbox& mailbox_;
  ParameterSpecs specs_;
  // Checkpoints hold only what differs from a full one, where that is cheaper.
  bool saves_changes_;
  bool is_lockstep_;
  uint64_t first_step_ = 0;  // That of the checkpoint that was loaded last.
  // No checkpoint before this step may be a base: a later full one may be about to replace it.
  uint64_t least_base_ = 0;
  std::thread writer_;
  Saved saved_;  // Only `writer_` may use it until `done_` is set.
  std::atomic<bool> done_{false};
  std::atomic<bool> cancelled_{false};

  std::thread delta_writer_;
  HashedDelta hashed_;  // Only `delta_writer_` may use it until `delta_done_` is set.
  std::atomic<bool> delta_done_{false};
};

}  // namespace oarlock
