#include "common/formats/checkpoint_folder.h"

#include <algorithm>
#include <charconv>
#include <cinttypes>
#include <cstdio>
#include <future>
#include <random>

#include "common/core/error.h"
#include "common/core/storage/storage.h"
#include "common/core/thread_pool.h"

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

// Nothing unless `name` is that of a step with this suffix.
std::optional<uint64_t> step_in(std::string_view name, std::string_view suffix) {
  uint64_t step = 0;
  if (name.starts_with(kPrefix)) std::from_chars(name.data() + kPrefix.size(), name.end(), step);
  return name == name_of(step, suffix) ? std::optional(step) : std::nullopt;
}

// The suffix of the folder in which the coordinator of this generation collects parts.
std::string pending_suffix(uint64_t generation) {
  return fmt::format(".{}{}", generation, kPending);
}

// Nothing unless `name` is that of a pending folder, with or without a generation.
std::optional<uint64_t> pending_step_in(std::string_view name) {
  if (const std::optional<uint64_t> step = step_in(name, kPending)) return step;
  uint64_t generation = 0;
  std::from_chars(name.data() + (name.find('.') + 1), name.end(), generation);
  return step_in(name, pending_suffix(generation));
}

// A folder that is gone is no failure: a coordinator that is being replaced may have finished or
// pruned it since it was listed.
void rename_if_present(const Path& from, const Path& to) {
  std::error_code error;
  fs::rename(from, to, error);
  if (error && error != std::errc::no_such_file_or_directory)
    throw Error("cannot rename {}: {}", from.string(), error.message());
}

// Each file of an object store takes a few round trips, and a checkpoint may have a thousand.
void for_each_side_by_side(size_t count, const std::function<void(size_t)>& work) {
  constexpr size_t kThreads = 16;
  const std::optional<Millis> patience = StorageWait::patience();
  std::atomic<bool> cancelled{false};
  const Poll poll = [&] {
    if (cancelled) throw Error("it was cancelled");
  };
  std::future<void> all = std::async(std::launch::async, [&] {
    ThreadPool(std::clamp<size_t>(count, 1, kThreads)).run(count, [&](size_t i) {
      const StorageWait wait = patience ? StorageWait(*patience, poll) : StorageWait(poll);
      work(i);
    });
  });
  try {
    while (all.wait_for(Millis(100)) != std::future_status::ready) StorageWait::poll();
  } catch (...) {
    cancelled = true;
    throw;
  }
  all.get();
}

// Renames the folder before removing it, so that a kill never leaves half of a checkpoint, and the
// name is free at once. On NFS a folder cannot go while a reader has one of its files open; a later
// call of remove_pending then clears it away.
void discard(const Path& folder) {
  if (is_url(folder)) {
    remove_file(manifest_path(folder));
    const std::vector<FolderEntry> files = list_folder(folder, Storage::Depth::kAllFiles);
    return for_each_side_by_side(files.size(),
                                 [&](size_t i) { remove_file(folder / files[i].name); });
  }
  const Path old = fmt::format("{}.{:08x}{}", folder.string(), std::random_device()(), kOld);
  rename_if_present(folder, old);
  std::error_code busy;
  fs::remove_all(old, busy);
}

}  // namespace

std::string checkpoint_name(uint64_t step) { return name_of(step, ""); }

Path CheckpointFolder::finished(uint64_t step) const { return path_ / name_of(step, ""); }
Path CheckpointFolder::pending(uint64_t step) const { return path_ / name_of(step, kPending); }

Path CheckpointFolder::part(const PartName& name) const {
  return path_ / kParts /
         fmt::format("{}-{}-{}-{}", name.generation, name.step, name.resync, name.writer);
}

size_t CheckpointFolder::remove_passed_parts(uint64_t generation, uint64_t step) const {
  size_t left = 0;
  // A file that is being written has a part's name at the start of its own.
  for (const FolderEntry& entry : list_folder(path_ / kParts)) {
    PartName name;
    std::sscanf(entry.name.c_str(), "%" SCNu64 "-%" SCNu64 "-%" SCNu64, &name.generation,
                &name.step, &name.resync);
    if (name.generation < generation || (name.step <= step && name.resync == 0)) {
      if (!try_briefly([&] { remove_file(path_ / kParts / entry.name); }) && is_url(path_)) break;
    } else {
      ++left;
    }
  }
  return left;
}

// A server of an earlier generation may be adding to them, so a failure is no fault.
void CheckpointFolder::remove_parts() const {
  try_briefly([&] { remove_tree(path_ / kParts); });
  try_briefly([&] { storage_of(path_).abandon_uploads(path_ / ""); });
}

std::vector<uint64_t> CheckpointFolder::list(std::string_view suffix) const {
  using enum Storage::Depth;
  std::vector<uint64_t> steps;
  for (const FolderEntry& entry :
       list_folder(path_, suffix.find('/') != suffix.npos ? kAllFiles : kChildren)) {
    if (const std::optional<uint64_t> step = step_in(entry.name, suffix)) steps.push_back(*step);
  }
  std::sort(steps.rbegin(), steps.rend());
  return steps;
}

std::vector<uint64_t> CheckpointFolder::steps() const {
  return list(is_url(path_) ? manifest_path("/").native() : "");
}

void CheckpointFolder::upload(uint64_t number, const Manifest& manifest, uint64_t step,
                              std::span<const PartName> parts, const Poll& require_run) const {
  std::vector<std::pair<Path, Path>> moves;
  for (const PartName& name : parts)
    moves.emplace_back(part(name), part_path(finished(step), moves.size()));
  for (const FolderEntry& entry :
       parts.empty() ? list_folder(pending(number)) : std::vector<FolderEntry>())
    moves.emplace_back(pending(number) / entry.name, finished(step) / entry.name);
  for_each_side_by_side(moves.size(),
                        [&](size_t i) { move_file(moves[i].first, moves[i].second); });
  require_run();
  write_manifest(finished(step), manifest);
}

void CheckpointFolder::finish(uint64_t number, const Manifest& manifest, uint64_t step,
                              std::span<const PartName> parts, const Poll& require_run) const {
  require_run();
  if (is_url(path_)) return upload(number, manifest, step, parts, require_run);
  const Path folder = parts.empty() ? pending(number)
                                    : path_ / name_of(number, pending_suffix(parts[0].generation));
  if (!parts.empty()) fs::create_directory(folder);
  for (size_t shard = 0; shard < parts.size(); ++shard)
    fs::rename(part(parts[shard]), part_path(folder, shard));
  write_manifest(folder, manifest);
  // A checkpoint is as private as this folder, also when it is copied out of it.
  const Permissions most = fs::status(path_).permissions() | Permissions::owner_all;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder))
    limit_permissions(entry.path(), most);
  // A successor that comes after this check finds the folder, and either removes it or sees it
  // finished. So no checkpoint appears behind its back.
  require_run();
  fs::rename(folder, finished(step));
  sync_path(path_);
}

std::set<uint64_t> CheckpointFolder::bases_of(const std::set<uint64_t>& steps) const {
  std::set<uint64_t> bases;
  for (const uint64_t step : steps) {
    try {
      for (const auto& [part, base] : read_manifest(finished(step)).bases) bases.insert(base);
    } catch (const InputError&) {
      // Whoever opens it is told of the damage.
    }
  }
  return bases;
}

void CheckpointFolder::prune(size_t keep, const std::set<uint64_t>& spared) const {
  const std::vector<uint64_t> all = steps();
  if (all.size() <= keep) return;
  std::set<uint64_t> kept = spared;
  kept.insert(all.begin(), all.begin() + static_cast<ptrdiff_t>(keep));
  kept.merge(bases_of(kept));
  for (const uint64_t step : all) {
    if (!kept.contains(step)) remove(step);
  }
}

void CheckpointFolder::remove(uint64_t step) const { discard(finished(step)); }

void CheckpointFolder::set_aside(uint64_t step) const {
  const Path aside = path_ / name_of(step, ".damaged");
  if (path_exists(aside)) discard(aside);
  if (!is_url(path_)) return rename_if_present(finished(step), aside);
  // In the order of their names the manifest is first, so no half of the checkpoint ever counts.
  for (const FolderEntry& entry : list_folder(finished(step), Storage::Depth::kAllFiles))
    move_file(finished(step) / entry.name, aside / entry.name);
}

void CheckpointFolder::remove_pending(uint64_t step) const {
  const std::vector<uint64_t> whole = is_url(path_) ? steps() : std::vector<uint64_t>();
  for (const FolderEntry& entry : list_folder(path_)) {
    const Path path = path_ / entry.name;
    std::optional<uint64_t> left = pending_step_in(entry.name);
    if (const std::optional<uint64_t> own = is_url(path_) ? step_in(entry.name, "") : std::nullopt;
        own && std::ranges::count(whole, *own) == 0 && !file_info(manifest_path(path))) {
      left = own;
    }
    if (left && *left < step) discard(path);
    if (entry.name.starts_with(kPrefix) && entry.name.ends_with(kOld))
      try_briefly([&] { remove_tree(path); });
  }
}

}  // namespace oarlock
