#include "pserver/table/spill_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/core/file_reader.h"
#include "common/core/process.h"
#include "common/core/shared.h"

namespace oarlock {

SpillFile::SpillFile(const Path& folder) try
    : folder_(folder, random_id()),
      path_(folder_.path() / "rows"),
      descriptor_(open(path_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR)) {
  if (descriptor_ < 0) throw InputError("cannot write {}: {}", path_.string(), system_reason());
  posix_fadvise(descriptor_, 0, 0, POSIX_FADV_RANDOM);
} catch (const InputError& error) {
  throw InputError("cluster.spill: {}", error.what());
}

SpillFile::~SpillFile() { close(descriptor_); }

uint64_t SpillFile::disk_bytes() const {
  const std::lock_guard lock(mutex_);
  return end_ - holes_.size() * kExtentBytes;
}

uint64_t SpillFile::take_extent() {
  const std::lock_guard lock(mutex_);
  std::set<uint64_t>& free = spare_.empty() ? holes_ : spare_;
  if (!free.empty()) return free.extract(free.begin()).value();
  end_ += kExtentBytes;
  return end_ - kExtentBytes;
}

void SpillFile::free_extent(uint64_t extent) {
  const std::lock_guard lock(mutex_);
  retired_.empty() ? void(spare_.insert(extent)) : retired_.back().extents.push_back(extent);
}

SpillFile::Hold SpillFile::hold() {
  const std::lock_guard lock(mutex_);
  if (retired_.empty() || !retired_.back().extents.empty())
    retired_.push_back({std::make_shared<char>()});
  return retired_.back().hold;
}

void SpillFile::reclaim() {
  // Writing over an extent costs the file system less than freeing it and allocating another.
  constexpr size_t kUsedPerSpare = 32;
  const std::lock_guard lock(mutex_);
  for (; !retired_.empty() && is_sole_owner(retired_.front().hold); retired_.pop_front())
    spare_.insert(retired_.front().extents.begin(), retired_.front().extents.end());
  const uint64_t before = end_;
  while (spare_.size() > (end_ / kExtentBytes - holes_.size()) / kUsedPerSpare) {
    const uint64_t extent = spare_.extract(std::prev(spare_.end())).value();
    fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(extent),
              kExtentBytes);
    holes_.insert(extent);
    while (holes_.erase(end_ - kExtentBytes) > 0) end_ -= kExtentBytes;
  }
  if (end_ < before && ftruncate(descriptor_, static_cast<off_t>(end_)) != 0)
    throw CannotSpill("cannot shorten {}: {}", path_.string(), system_reason());
}

void SpillFile::write(uint64_t offset, const void* data, size_t size) const try {
  write_fully(descriptor_, offset, data, size, path_.native());
} catch (const Error& error) {
  throw CannotSpill("{}", error.what());
}

void SpillFile::read(uint64_t offset, void* data, size_t size) const {
  read_fully(descriptor_, offset, data, size, path_.native());
}

void SpillFile::expect_read(uint64_t extent) const {
  posix_fadvise(descriptor_, static_cast<off_t>(extent), kExtentBytes, POSIX_FADV_WILLNEED);
}

}  // namespace oarlock
