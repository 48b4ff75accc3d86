#include "common/core/segment.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "common/core/process.h"

namespace oarlock {
namespace {

std::string segment_file(uint64_t token) { return fmt::format("oarlock-{:016x}", token); }
std::string proc_path(const SegmentName& name) {
  return fmt::format("/proc/{}/fd/{}", name.pid, name.descriptor);
}

// Records the segment that an Array lies in. It is the deleter of the Array's owner, so that
// `Segment::behind` can find it with std::get_deleter.
struct InSegment {
  void operator()(const void* /*values*/) const {}

  std::shared_ptr<Segment> segment;
  std::shared_ptr<const void> owner;
};

}  // namespace

bool SegmentName::is_held() const {
  std::error_code absent;
  return std::filesystem::read_symlink(proc_path(*this), absent)
      .string()
      .starts_with("/memfd:" + segment_file(token));
}

std::shared_ptr<Segment> Segment::create(size_t capacity) {
  // A memfd counts as a file, and passing the limit on file size would raise SIGXFSZ.
  rlimit file_size{};
  if (getrlimit(RLIMIT_FSIZE, &file_size) != 0 || file_size.rlim_cur < kHeadBytes + capacity)
    return nullptr;
  SegmentName name{random_id(), getpid()};
  name.descriptor = memfd_create(segment_file(name.token).c_str(), MFD_CLOEXEC);
  auto segment = std::make_shared<Segment>(name, name.descriptor);
  const auto size = static_cast<off_t>(kHeadBytes + capacity);
  return ftruncate(name.descriptor, size) == 0 && segment->map() ? segment : nullptr;
}

std::shared_ptr<Segment> Segment::open(const SegmentName& name) {
  // The name is checked before opening, since opening some other process's device or pipe could
  // disturb it; and again afterwards, since the descriptor may have been reused in between.
  if (!name.is_held()) return nullptr;
  auto segment =
      std::make_shared<Segment>(name, ::open(proc_path(name).c_str(), O_RDWR | O_CLOEXEC));
  if (!SegmentName{name.token, getpid(), segment->descriptor_}.is_held() || !segment->map())
    return nullptr;
  close(std::exchange(segment->descriptor_, -1));
  return segment;
}

std::shared_ptr<Segment> Segment::behind(const std::shared_ptr<const void>& owner) {
  const auto* place = std::get_deleter<InSegment>(owner);
  return place != nullptr ? place->segment : nullptr;
}

Segment::~Segment() {
  if (size_ > 0) munmap(start_, size_);
  if (descriptor_ >= 0) close(descriptor_);
}

bool Segment::map() {
  struct stat file {};
  if (fstat(descriptor_, &file) != 0 || file.st_size < off_t{kHeadBytes}) return false;
  start_ = mmap(nullptr, file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, 0);
  if (start_ == MAP_FAILED) return false;
  size_ = file.st_size;
  madvise(start_, size_, MADV_HUGEPAGE);
  return true;
}

ShmFloats::ShmFloats(size_t size, bool in_shm) {
  constexpr size_t kFewest = size_t{1} << 20;  // Fewer are copied within the caches.
  if (in_shm && size >= kFewest) segment_ = Segment::create(size * sizeof(float));
  if (!segment_) own_.assign(size, 0);
  values_ = {segment_ ? reinterpret_cast<float*>(segment_->data()) : own_.data(), size};
}

Array<float> ShmFloats::share(std::shared_ptr<const void> owner) const {
  if (!segment_) return {std::move(owner), values_};
  return {std::shared_ptr<const void>(data(), InSegment{segment_, std::move(owner)}), values_};
}

}  // namespace oarlock
