#include "launch/runtime/run_disk.h"

#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "common/core/error.h"
#include "common/core/option_names.h"
#include "common/core/process.h"
#include "common/core/storage/storage.h"
#include "pserver/store/store_io.h"

namespace oarlock {
namespace {

// Scripts in lockstep can leave several checkpoints of one step, under later numbers.
Path newest_of_step(const CheckpointFolder& folder, uint64_t step) {
  for (const uint64_t number : folder.steps()) {
    if (number > step && read_manifest(folder.finished(number)).step == step)
      return folder.finished(number);
  }
  return folder.finished(step);
}

uint64_t bytes_of(const Manifest& manifest) {
  uint64_t bytes = 0;
  for (const FileSum& part : manifest.parts) bytes += part.bytes;
  return bytes;
}

// Only a real write tells: a file server has rules of its own, which `access` may not know.
void require_writable(const CheckpointFolder& folder) {
  if (is_url(folder.path())) {
    const Path trial = folder.part({.writer = random_id()});
    write_file(trial, "", Durability::kVisible);
    return remove_file(trial);
  }
  std::string trial = folder.path() / "trial-XXXXXX";
  if (mkdtemp(trial.data()) != nullptr) {
    rmdir(trial.c_str());
    return;
  }
  const bool passing = errno == ENOSPC || errno == EDQUOT || errno == EIO;
  const std::string reason = system_reason();
  const std::string message =
      fmt::format("cannot write checkpoints to {}: {}", folder.path().string(), reason);
  if (passing) throw Error("{}", message);
  throw InputError("{}; let this user write there, or choose another {}", message,
                   option_name("--out"));
}

}  // namespace

RunDisk::RunDisk(const RunSpec& spec, Mailbox& mailbox)
    : folder_(spec.run),
      mailbox_(mailbox),
      specs_(program_of(spec).specs()),
      saves_changes_(spec.job.checkpoint.deltas),
      is_lockstep_(spec.lockstep()) {
  require_writable(folder_);
}

// Empty unless the part's checkpoint will be named by its step.
Path RunDisk::destination_of(const PartName& name, size_t shard) const {
  if (is_lockstep_ || name.resync != 0 || name.step <= first_step_) return {};
  return part_path(folder_.finished(name.step), shard);
}

// Null if the checkpoint is to be a full one. Each server chooses for itself, by the newest
// checkpoint, so they nearly always agree. If they do not, the next checkpoint is full.
std::unique_ptr<Checkpoint> RunDisk::base_for(const PartName& name, const Range& partitions,
                                              const Poll& poll) const {
  if (!saves_changes_ || name.resync != 0) return nullptr;
  const std::vector<uint64_t> steps = folder_.steps();
  if (steps.empty()) return nullptr;
  try {
    const Manifest newest = read_manifest(folder_.finished(steps[0]));
    const bool is_full = newest.bases.empty();
    const uint64_t step = is_full ? steps[0] : newest.bases.begin()->second;
    if (step < least_base_ || (!is_full && newest.bases.size() < newest.parts.size()))
      return nullptr;
    auto base = std::make_unique<Checkpoint>(folder_.finished(step));
    if (!is_full && 2 * bytes_of(newest) > bytes_of(base->manifest())) return nullptr;
    base->survive_lost_pages();
    // Every server would have to fetch all of it.
    is_url(folder_.path()) ? base->verify(partitions, poll) : base->verify(poll);
    return base;
  } catch (const InputError&) {
    return nullptr;  // It is damaged, or has just been pruned.
  }
}

void RunDisk::start_save(std::unique_ptr<Snapshot> snapshot, const PartName& name) {
  saved_ = {};
  done_ = cancelled_ = false;
  const Path destination = destination_of(name, snapshot->store().options().shard);
  writer_ = std::thread([this, snapshot = std::move(snapshot), name, destination]() mutable {
    // On a busy host training comes first. On Linux this is for the calling thread alone.
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + 10);
    try {
      const Poll poll = [this] {
        ++mailbox_.progress_counter();
        if (cancelled_) throw Error("it was cancelled");
      };
      const StorageWait wait(poll);
      const Path file = folder_.part(name);
      if (!is_url(file)) std::filesystem::create_directory(file.parent_path());
      snapshot->let_rows_spill(poll);
      const std::unique_ptr<Checkpoint> base =
          base_for(name, snapshot->store().ranges().partitions, poll);
      if (base) saved_.base = base->manifest().step;
      if (!base && name.resync == 0) least_base_ = name.step;
      saved_.sum = save_snapshot(*snapshot, file, poll, base.get(), destination);
    } catch (const std::exception&) {
      saved_.error = current_failure().message;
    }
    snapshot.reset();
    done_ = true;
    mailbox_.wake();
  });
}

std::optional<Disk::Saved> RunDisk::take_saved() {
  if (!writer_.joinable() || !done_) return std::nullopt;
  writer_.join();
  return saved_;
}

void RunDisk::cancel_save() {
  cancelled_ = true;
  if (writer_.joinable()) writer_.join();
}

void RunDisk::remove(const PartName& name) {
  try_briefly([&] { remove_file(folder_.part(name)); });  // The coordinator clears up what is left.
}

void RunDisk::start_delta(Delta delta, const PartName& name, bool write) {
  hashed_ = {};
  delta_done_ = false;
  delta_writer_ = std::thread([this, delta = std::move(delta), name, write]() mutable {
    try {
      for (size_t t = 0; t < delta.tables.size(); ++t) delta.tables[t].sort(specs_.tables[t].dim);
      hashed_.checksum = checksum_of(delta);
      if (write) {
        const StorageWait brief(StorageWait::kBrief);
        if (!is_url(folder_.path())) std::filesystem::create_directory(folder_.deltas());
        write_delta(delta, specs_, folder_.delta(name), Durability::kVisible);
        hashed_.written = true;
      }
    } catch (const std::exception&) {
      // The publisher then asks for a checkpoint, whose failure is reported.
    }
    delta_done_ = true;
    mailbox_.wake();
  });
}

std::optional<Disk::HashedDelta> RunDisk::take_delta() {
  if (!delta_writer_.joinable() || !delta_done_) return std::nullopt;
  delta_writer_.join();
  return hashed_;
}

void RunDisk::cancel_delta() {
  if (delta_writer_.joinable()) delta_writer_.join();
}

Totals RunDisk::load_checkpoint(Store& store, uint64_t step) {
  least_base_ = 0;
  first_step_ = step;
  const Checkpoint checkpoint(newest_of_step(folder_, step));
  restore_store(store, checkpoint, true, [this] { ++mailbox_.progress_counter(); });
  const Manifest& manifest = checkpoint.manifest();
  return {manifest.loss_sum, manifest.loss_count, manifest.samples};
}

void RunDisk::load_part(Store& store, const PartName& name, const FileSum& sum) {
  least_base_ = name.step + 1;
  first_step_ = name.step;
  restore_part(store, folder_.part(name), sum, [this] { ++mailbox_.progress_counter(); });
}

}  // namespace oarlock
