#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <vector>

#include "common/formats/manifest.h"

namespace oarlock {

// Names a part: the file in which one server saves its shard. Each process writes under names of
// its own, so that one that wakes late can spoil nothing.
struct PartName {
  auto operator<=>(const PartName&) const = default;  // NOLINT(modernize-use-nullptr): its hidden 0

  uint64_t generation = 0;
  uint64_t step = 0;
  uint64_t writer = 0;  // The incarnation of the server that writes the part.
  uint64_t resync = 0;  // ResyncSnapshot::since for a resync snapshot; 0 for a checkpoint.
};

std::string checkpoint_name(uint64_t step);  // That of its folder.

// Manages RUN/checkpoints. Servers write their parts into its parts.tmp. The coordinator's process
// moves them into a pending folder of its generation, adds the manifest and renames the folder. So
// a folder with a final name is always whole. An object store cannot rename a folder. There the
// files go straight into the final one, which counts as pending until the manifest is written.
//
// The object holds only a path, so any thread makes one where it needs it.
class CheckpointFolder {
 public:
  explicit CheckpointFolder(const Path& run) : path_(run / "checkpoints") {}

  const Path& path() const { return path_; }
  Path finished(uint64_t step) const;
  Path pending(uint64_t step) const;
  Path part(const PartName& name) const;
  // Where a server leaves its shard's Delta for the publisher.
  Path deltas() const { return path_ / "deltas.tmp"; }
  Path delta(const PartName& name) const { return deltas() / part(name).filename(); }

  // The steps of the finished checkpoints, newest first.
  std::vector<uint64_t> steps() const;

  // Removes the parts that cannot become a checkpoint once this step's is finished, and
  // returns how many others there are.
  size_t remove_passed_parts(uint64_t generation, uint64_t step) const;

  // Makes finished(step) of the manifest and `parts`, one for each shard. Without any, it takes the
  // files of pending(number). CheckpointSeries chooses the step, and prunes.
  void finish(uint64_t number, const Manifest& manifest, uint64_t step,
              std::span<const PartName> parts, const Poll& require_run) const;
  // The checkpoints whose changes these hold. A damaged one has none.
  std::set<uint64_t> bases_of(const std::set<uint64_t>& steps) const;
  // Removes all but the newest `keep`, those that are `spared`, and the bases of either.
  void prune(size_t keep, const std::set<uint64_t>& spared) const;
  void remove(uint64_t step) const;

  // Renames a damaged checkpoint, so that its step can be written again.
  void set_aside(uint64_t step) const;

  // Removes every part that is in no checkpoint. Call it only when no server is writing one that
  // matters.
  void remove_parts() const;
  // Removes what interrupted removals have left behind, and the pending checkpoints before `step`.
  void remove_pending(uint64_t step = UINT64_MAX) const;

 private:
  std::vector<uint64_t> list(std::string_view suffix) const;
  void upload(uint64_t number, const Manifest& manifest, uint64_t step,
              std::span<const PartName> parts, const Poll& require_run) const;

  Path path_;
};

}  // namespace oarlock
