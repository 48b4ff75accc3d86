#pragma once

#include <atomic>
#include <thread>

#include "common/formats/checkpoint_folder.h"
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
  RunDisk(const Path& run, Mailbox& mailbox);
  ~RunDisk() override { RunDisk::cancel_save(); }

  void start_save(std::unique_ptr<Snapshot> snapshot, const PartName& name) override;
  std::optional<Saved> take_saved() override;
  void cancel_save() override;
  void remove(const PartName& name) override;
  Totals load_checkpoint(Store& store, uint64_t step) override;
  void load_part(Store& store, const PartName& name, const FileSum& sum) override;

 private:
  CheckpointFolder folder_;
  Mailbox& mailbox_;
  std::thread writer_;
  Saved saved_;  // Only `writer_` may use it until `done_` is set.
  std::atomic<bool> done_{false};
  std::atomic<bool> cancelled_{false};
};

}  // namespace oarlock
