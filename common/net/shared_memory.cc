#include "common/net/shared_memory.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sodium.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>

namespace oarlock {
namespace {

// A segment's first page counts its loans.
constexpr size_t kHeadBytes = 4096;
// After so long a segment is of a size that is no longer needed, or its message was lost.
constexpr std::chrono::seconds kStale{20};
constexpr uint64_t kLoansBetweenSweeps = 256;

std::string file_name(uint64_t token) { return fmt::format("oarlock-{:016x}", token); }
std::string path_of(const SegmentName& name) {
  return fmt::format("/proc/{}/fd/{}", name.pid, name.descriptor);
}

std::string link_target(const std::string& path) {
  std::error_code absent;
  return std::filesystem::read_symlink(path, absent).string();
}

// Asked before opening, which could disturb some other process's device or pipe.
bool is_held(const SegmentName& name) {
  return link_target(path_of(name)).starts_with("/memfd:" + file_name(name.token));
}

}  // namespace

class Segment {
 public:
  // Both are null on failure.
  static std::shared_ptr<Segment> create(size_t capacity) {
    // It counts as a file, and passing that limit would raise a signal.
    rlimit file_size{};
    if (getrlimit(RLIMIT_FSIZE, &file_size) != 0 || file_size.rlim_cur < kHeadBytes + capacity)
      return nullptr;
    SegmentName name{.pid = getpid()};
    randombytes_buf(&name.token, sizeof(name.token));
    name.descriptor = memfd_create(file_name(name.token).c_str(), MFD_CLOEXEC);
    auto segment = std::make_shared<Segment>(name, name.descriptor);
    const auto size = static_cast<off_t>(kHeadBytes + capacity);
    return ftruncate(name.descriptor, size) == 0 && segment->map() ? segment : nullptr;
  }
  static std::shared_ptr<Segment> open(const SegmentName& name) {
    if (!is_held(name)) return nullptr;
    auto segment =
        std::make_shared<Segment>(name, ::open(path_of(name).c_str(), O_RDWR | O_CLOEXEC));
    // Again, since the lender may have put that descriptor to another use meanwhile.
    if (!is_held({name.token, getpid(), segment->descriptor_}) || !segment->map()) return nullptr;
    close(std::exchange(segment->descriptor_, -1));
    return segment;
  }

  Segment(const SegmentName& name, int descriptor) : name_(name), descriptor_(descriptor) {}
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment() {
    if (size_ > 0) munmap(start_, size_);
    if (descriptor_ >= 0) close(descriptor_);
  }

  const SegmentName& name() const { return name_; }
  size_t capacity() const { return size_ - kHeadBytes; }
  std::byte* data() const { return static_cast<std::byte*>(start_) + kHeadBytes; }
  std::atomic<uint32_t>& loans() const { return *static_cast<std::atomic<uint32_t>*>(start_); }

 private:
  bool map() {
    struct stat file {};
    if (fstat(descriptor_, &file) != 0 || file.st_size < off_t{kHeadBytes}) return false;
    start_ = mmap(nullptr, file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, 0);
    if (start_ == MAP_FAILED) return false;
    size_ = file.st_size;
    madvise(start_, size_, MADV_HUGEPAGE);
    return true;
  }

  SegmentName name_;
  int descriptor_;
  void* start_ = nullptr;
  size_t size_ = 0;
};

std::optional<SegmentName> Lender::sample() {
  if (!sample_) sample_ = Segment::create(0);
  return sample_ ? std::optional(sample_->name()) : std::nullopt;
}

std::optional<SegmentName> Lender::lend(const Payload& payload, size_t most) {
  if (!last_.second || !payload.is_same(last_.first)) {
    const Clock::time_point now = Clock::now();
    Entry* best = nullptr;
    for (Entry& entry : entries_) {
      const Segment& segment = *entry.segment;
      if (segment.capacity() < payload.size() || segment.loans() != 0) continue;
      if (best == nullptr || segment.capacity() < best->segment->capacity()) best = &entry;
    }
    if (best == nullptr) {
      // A borrower that has one of these mapped keeps it. None is written again.
      std::erase_if(entries_, [&](const Entry& entry) { return now - entry.lent > kStale; });
      const auto is_free = [](const Entry& entry) { return entry.segment->loans() == 0; };
      if (entries_.size() >= most) std::erase_if(entries_, is_free);
      if (entries_.size() >= most) return std::nullopt;
      // Sizes vary from step to step, and pages that stay untouched cost nothing.
      std::shared_ptr<Segment> fresh = Segment::create(2 * payload.size());
      if (!fresh) return std::nullopt;
      best = &entries_.emplace_back(Entry{std::move(fresh)});
    }
    best->lent = now;
    payload.copy_to(best->segment->data());
    last_ = {payload, best->segment};
  }
  ++last_.second->loans();
  return last_.second->name();
}

bool Borrower::can_borrow(const SegmentName& sample) {
  // Processes with networks of their own are meant to be apart, as containers are.
  return link_target(fmt::format("/proc/{}/ns/net", sample.pid)) ==
             link_target("/proc/self/ns/net") &&
         Segment::open(sample) != nullptr;
}

std::optional<Frame> Borrower::borrow(const SegmentName& name, size_t bytes) {
  const auto known = segments_.find(name.token);
  const bool is_new = known == segments_.end();
  const std::shared_ptr<Segment> segment = is_new ? Segment::open(name) : known->second;
  if (!segment || bytes > segment->capacity()) return std::nullopt;
  if (is_new) segments_.emplace(name.token, segment);
  if (is_new || ++loans_ % (kLoansBetweenSweeps * segments_.size()) == 0) {
    std::erase_if(segments_, [](const auto& each) { return !is_held(each.second->name()); });
  }
  // Reading the count orders the lender's writes before our reads.
  if (segment->loans() == 0) return std::nullopt;
  const std::shared_ptr<const void> loan(segment.get(),
                                         [segment](const void*) { --segment->loans(); });
  return Frame(loan, {segment->data(), bytes});
}

}  // namespace oarlock
