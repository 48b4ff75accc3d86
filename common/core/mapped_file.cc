#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <mutex>

#include "common/core/error.h"
#include "common/core/file.h"
#include "common/core/read_only_file.h"
#include "common/core/storage/remote_file.h"

namespace oarlock {
namespace {

// No program can set a file's ctime, so `cp -p` and `touch -d` cannot hide a change.
int64_t change_time(const struct stat& info) {
  return info.st_ctim.tv_sec * 1'000'000'000 + info.st_ctim.tv_nsec;
}

}  // namespace

// An entry in the list of mappings that the SIGBUS handler looks after. Entries are reused and
// never freed, so that the handler can walk the list without a lock.
struct MappedFile::Guard {
  static Guard* acquire(std::byte* data, size_t size);
  static void handle(int signal, siginfo_t* info, void* context);

  static inline std::atomic<Guard*> first{nullptr};
  static inline struct sigaction earlier_action {};

  std::atomic<std::byte*> data{nullptr};  // Null while the entry is free.
  std::atomic<size_t> size{0};
  std::atomic<bool> lost{false};
  Guard* next = nullptr;
};

MappedFile::Guard* MappedFile::Guard::acquire(std::byte* data, size_t size) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (first == nullptr) {
    struct sigaction action {};
    action.sa_sigaction = handle;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGBUS, &action, &earlier_action);
  }
  Guard* guard = first;
  while (guard != nullptr && guard->data != nullptr) guard = guard->next;
  if (guard == nullptr) first = guard = new Guard{.next = first};
  guard->lost = false;
  guard->size = size;
  guard->data = data;
  return guard;
}

void MappedFile::Guard::handle(int signal, siginfo_t* info, void* context) {
  const auto* address = static_cast<const std::byte*>(info->si_addr);
  const bool is_fault = info->si_code > 0;  // False if a process sent the signal.
  for (Guard* guard = first; is_fault && guard != nullptr; guard = guard->next) {
    std::byte* start = guard->data;
    if (start == nullptr || address < start || address >= start + guard->size) continue;
    guard->lost = true;
    constexpr int kZeros = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    if (mmap(start, guard->size, PROT_READ, kZeros, -1, 0) != MAP_FAILED) return;
  }
  if ((earlier_action.sa_flags & SA_SIGINFO) != 0)
    return earlier_action.sa_sigaction(signal, info, context);
  sigaction(signal, &earlier_action, nullptr);
  raise(signal);
}

// The local copy of a file of an object store.
struct MappedFile::Copy {
  static constexpr size_t kBlockBytes = size_t{1} << 18;

  explicit Copy(const Path& path) : remote(path), fetched(divide_up(remote.size(), kBlockBytes)) {}

  RemoteFile remote;
  TemporaryFile local;
  std::mutex mutex;
  std::vector<bool> fetched;  // For each block.
};

MappedFile::MappedFile(const Path& path, Fetch fetch) : path_(absolute_path(path)) {
  if (is_url(path)) {
    copy_ = std::make_unique<Copy>(path_);
    const uint64_t size = copy_->remote.size();
    if (ftruncate(copy_->local.descriptor(), static_cast<off_t>(size)) != 0)
      throw Error("cannot keep a copy of {}: {}", path_.string(), system_reason());
    size_ = size;
    if (fetch == Fetch::kAtOnce) this->fetch(0, size);
    map(copy_->local.descriptor(), size);
    return;
  }
  const ReadOnlyFile file(path);
  struct stat info {};
  if (file.descriptor < 0 || fstat(file.descriptor, &info) != 0) {
    throw InputError("cannot read {}: {}", path.string(), system_reason());
  }
  if (!S_ISREG(info.st_mode)) throw InputError("cannot read {}: not a plain file", path.string());
  device_ = info.st_dev;
  inode_ = info.st_ino;
  changed_at_ = change_time(info);
  map(file.descriptor, info.st_size);
}

void MappedFile::map(int descriptor, size_t size) {
  if (size == 0) return;
  void* mapped = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
  if (mapped == MAP_FAILED) throw Error("cannot map {}: {}", path_.string(), system_reason());
  data_ = static_cast<std::byte*>(mapped);
  size_ = size;
}

Path MappedFile::local_path() const {
  return copy_ ? Path(fmt::format("/proc/self/fd/{}", copy_->local.descriptor())) : path_;
}

void MappedFile::fetch(size_t offset, size_t size) const {
  if (!copy_ || offset >= size_) return;
  constexpr size_t kBlock = Copy::kBlockBytes;
  const Range blocks{offset / kBlock, divide_up(offset + std::min(size, size_ - offset), kBlock)};
  const std::lock_guard lock(copy_->mutex);
  std::vector<Range> missing;
  for (size_t block = blocks.first; block < blocks.end; ++block) {
    if (copy_->fetched[block]) continue;
    if (missing.empty() || missing.back().end != block * kBlock)
      missing.push_back({block * kBlock});
    missing.back().end = std::min(size_, (block + 1) * kBlock);
  }
  copy_->remote.download(missing, copy_->local);
  for (size_t block = blocks.first; block < blocks.end; ++block) copy_->fetched[block] = true;
}

MappedFile::~MappedFile() {
  if (Guard* guard = guard_) guard->data = nullptr;
  if (data_ != nullptr) munmap(data_, size_);
}

void MappedFile::forget(size_t offset, size_t size) const {
  const size_t start = offset - offset % sysconf(_SC_PAGESIZE);
  const size_t end = std::min(offset + size, size_);
  if (start < end) madvise(data_ + start, end - start, MADV_DONTNEED);
}

void MappedFile::survive_lost_pages() const {
  if (data_ == nullptr || guard_ != nullptr) return;
  if (Guard* spare = guard_.exchange(Guard::acquire(data_, size_))) spare->data = nullptr;
}

bool MappedFile::lost_pages() const {
  const Guard* guard = guard_;
  return guard != nullptr && guard->lost;
}

void MappedFile::require_unchanged(const std::function<bool()>& is_intact) const {
  // A file that has been removed, or replaced by a rename, keeps its content for us.
  struct stat info {};
  const bool touched = !copy_ && stat(path_.c_str(), &info) == 0 && info.st_dev == device_ &&
                       info.st_ino == inode_ && change_time(info) != changed_at_;
  if ((touched && (static_cast<size_t>(info.st_size) != size_ || !is_intact())) || lost_pages()) {
    throw Error(
        "{} was overwritten while it was in use; open it again, and replace such a file by a "
        "rename, as mv does",
        path_.string());
  }
  if (touched) changed_at_ = change_time(info);
}

}  // namespace oarlock
