#pragma once

#include <cstdint>
#include <map>
#include <set>

#include "common/formats/checkpoint_folder.h"

namespace oarlock {

// Commits one checkpoint after another, in a time that does not grow with the number that are kept.
// For that it remembers the folder's checkpoints, and lists a large folder only now and then. Make
// a new one after anything else has added a checkpoint. For one thread at a time.
class CheckpointSeries {
 public:
  // `require_run` throws if the run has become another process's. It is called before each step of
  // a commit that could harm that one, since the step before may have waited long.
  explicit CheckpointSeries(
      const Path& run, Poll require_run = [] {})
      : folder_(run), require_run_(std::move(require_run)) {}

  // Finishes the checkpoint that is pending as `number`, and only then removes all but the newest
  // `keep`, those that are `spared`, and the bases of either. The checkpoint is named by its step,
  // unless a script went back to an earlier model: then by the number after the newest
  // checkpoint's. With `parts`, the checkpoint is made of those, and the parts that can no longer
  // become one are removed.
  void commit(uint64_t number, const Manifest& manifest, size_t keep,
              const std::set<uint64_t>& spared = {}, std::span<const PartName> parts = {});

 private:
  bool is_base(uint64_t step);
  void remove_passed_parts(std::span<const PartName> taken);

  CheckpointFolder folder_;
  Poll require_run_;
  std::set<uint64_t> steps_;
  std::map<uint64_t, std::set<uint64_t>> bases_;  // By step, for those whose manifest was read.
  size_t commits_until_listing_ = 0;
  size_t collections_until_listing_ = 0;  // Parts pile up while servers save faster than we commit.
};

}  // namespace oarlock
