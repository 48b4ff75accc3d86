#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "launch/control/disk.h"

namespace oarlock {

// RUN/checkpoints. Servers write their parts beside it. The coordinator moves them into a pending
// folder, adds the manifest and renames it. So a folder with a final name is always whole.
class CheckpointFolder {
 public:
  explicit CheckpointFolder(const Path& run) : path_(run / "checkpoints") {}

  const Path& path() const { return path_; }
  Path finished(uint64_t step) const;
  Path pending(uint64_t step) const;
  Path part(const PartName& name) const;

  // Of the finished ones, newest first.
  std::vector<uint64_t> steps() const;

  // Moves one part for each shard into pending(their step), and removes those that can no longer
  // become a checkpoint.
  void collect(uint64_t generation, std::span<const SavedPart> parts) const;

  // Finishes the checkpoint that is pending as `number`. Only then does it prune.
  // It is named by its step, unless a script went back to an earlier model: then by the
  // next number.
  void commit(uint64_t number, const Manifest& manifest, size_t keep,
              const std::set<uint64_t>& spared = {}) const;
  // Removes all but the newest `keep` and those that are `spared`.
  void prune(size_t keep, const std::set<uint64_t>& spared) const;
  void remove(uint64_t step) const;

  // Renames a damaged checkpoint, so that its step can be written again.
  void set_aside(uint64_t step) const;

  // When no server is writing any that matter.
  void remove_parts() const;
  // What removals that never finished have left, and saves before `step`.
  void remove_pending(uint64_t step = UINT64_MAX) const;

 private:
  std::vector<uint64_t> list(std::string_view suffix) const;

  Path path_;
};

}  // namespace oarlock
