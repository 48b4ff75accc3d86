#include "launch/run/checkpoint_folder.h"

#include <algorithm>
#include <charconv>
#include <cinttypes>
#include <cstdio>

#include "common/core/error.h"

namespace oarlock {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "step-";
constexpr std::string_view kPending = ".tmp";
constexpr std::string_view kOld = ".old";
constexpr std::string_view kParts = "parts.tmp";

std::string name_of(uint64_t step, std::string_view suffix) {
  return fmt::format("{}{:09}{}", kPrefix, step, suffix);
}

}  // namespace

Path CheckpointFolder::finished(uint64_t step) const { return path_ / name_of(step, ""); }
Path CheckpointFolder::pending(uint64_t step) const { return path_ / name_of(step, kPending); }

Path CheckpointFolder::part(const PartName& name) const {
  return path_ / kParts /
         fmt::format("{}-{}-{}-{}", name.generation, name.step, name.refill, name.writer);
}

void CheckpointFolder::collect(uint64_t generation, std::span<const SavedPart> parts) const {
  const uint64_t step = parts[0].step;
  fs::create_directory(pending(step));
  for (size_t shard = 0; shard < parts.size(); ++shard) {
    fs::rename(part({generation, step, parts[shard].writer}), part_path(pending(step), shard));
  }
  // A file that is being written has a part's name at the start of its own.
  for (const fs::directory_entry& entry : fs::directory_iterator(path_ / kParts)) {
    PartName name;
    std::sscanf(entry.path().filename().c_str(), "%" SCNu64 "-%" SCNu64 "-%" SCNu64,
                &name.generation, &name.step, &name.refill);
    std::error_code gone;
    if (name.generation < generation || (name.step <= step && name.refill == 0)) {
      fs::remove(entry.path(), gone);
    }
  }
}

void CheckpointFolder::remove_parts() const {
  std::error_code ignored;  // A server of an earlier generation may be adding to them.
  fs::remove_all(path_ / kParts, ignored);
}

std::vector<uint64_t> CheckpointFolder::list(std::string_view suffix) const {
  std::vector<uint64_t> steps;
  if (!fs::is_directory(path_)) return steps;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(kPrefix)) continue;
    uint64_t step = 0;
    std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), step);
    if (name == name_of(step, suffix)) steps.push_back(step);
  }
  std::sort(steps.rbegin(), steps.rend());
  return steps;
}

std::vector<uint64_t> CheckpointFolder::steps() const { return list(""); }

void CheckpointFolder::commit(uint64_t number, const Manifest& manifest, size_t keep,
                              const std::set<uint64_t>& spared) const {
  const std::vector<uint64_t> earlier = steps();
  write_manifest(pending(number), manifest);
  fs::rename(pending(number),
             finished(std::max(manifest.step, earlier.empty() ? 0 : earlier[0] + 1)));
  sync_folder(path_);
  prune(keep, spared);
  remove_pending(number);
}

void CheckpointFolder::prune(size_t keep, const std::set<uint64_t>& spared) const {
  const std::vector<uint64_t> all = steps();
  for (size_t i = keep; i < all.size(); ++i) {
    if (!spared.contains(all[i])) remove(all[i]);
  }
}

// By way of another name, so that a kill never leaves half of a finished one.
void CheckpointFolder::remove(uint64_t step) const {
  const Path old = path_ / name_of(step, kOld);
  fs::remove_all(old);
  fs::rename(finished(step), old);
  fs::remove_all(old);
}

void CheckpointFolder::set_aside(uint64_t step) const {
  const Path aside = path_ / name_of(step, ".damaged");
  fs::remove_all(aside);
  fs::rename(finished(step), aside);
}

void CheckpointFolder::remove_pending(uint64_t step) const {
  for (const uint64_t old : list(kOld)) fs::remove_all(path_ / name_of(old, kOld));
  for (const uint64_t left : list(kPending)) {
    if (left < step) fs::remove_all(pending(left));
  }
}

}  // namespace oarlock
