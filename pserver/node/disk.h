#pragma once

#include <memory>
#include <optional>
#include <string>

#include "common/formats/checkpoint_folder.h"
#include "pserver/store/snapshot.h"

namespace oarlock {

// What a server needs of the run folder.
class Disk {
 public:
  struct Saved {
    FileSum sum;
    std::string error;  // Empty if the file is whole and durable.
  };

  virtual ~Disk() = default;

  // In the background, and one at a time.
  virtual void start_save(std::unique_ptr<Snapshot> snapshot, const PartName& name) = 0;
  virtual std::optional<Saved> take_saved() = 0;
  // Returns when the snapshot, if there is one, is gone.
  virtual void cancel_save() = 0;
  virtual void remove(const PartName& name) = 0;

  // Both fill a new store, or throw. The first returns the checkpoint's SavedPart::trained.
  virtual Totals load_checkpoint(Store& store, uint64_t step) = 0;
  virtual void load_part(Store& store, const PartName& name, const FileSum& sum) = 0;
};

}  // namespace oarlock
