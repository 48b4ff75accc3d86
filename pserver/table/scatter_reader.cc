#include "pserver/table/scatter_reader.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <numeric>
#include <system_error>

namespace oarlock {
namespace {

constexpr size_t kPage = SpillFile::kPageBytes;
constexpr size_t kSector = 512;
constexpr size_t kQueueDepth = 128;
// Reading across a gap of this size costs about as much as another request.
constexpr size_t kLongestGap = 4096;
constexpr size_t kLongestRun = 16384;
constexpr long kCachestat = 451;  // Debian 12's headers lack the system call's number.

char* page_aligned(char* bytes) {
  const auto address = reinterpret_cast<uintptr_t>(bytes);
  return bytes + (round_up(address, kPage) - address);
}

// `bytes` holds the file from `first` on.
void scatter(std::span<const ScatterReader::Read> reads, uint64_t first, const char* bytes) {
  for (const auto& [offset, size, out] : reads) std::memcpy(out, bytes + (offset - first), size);
}

}  // namespace

ScatterReader::~ScatterReader() {
  if (context_ != 0) syscall(SYS_io_destroy, context_);  // It waits for reads that are under way.
  if (direct_ >= 0) close(direct_);
}

// On a file system without direct reads the same calls work, one after another.
void ScatterReader::open_direct() {
  direct_ = open(file_.path().c_str(), O_RDONLY | O_DIRECT | O_CLOEXEC);
  if (direct_ < 0) direct_ = fcntl(file_.descriptor(), F_DUPFD_CLOEXEC, 0);
  alignas(kPage) std::array<char, kSector> trial;
  block_ = pread(direct_, trial.data(), kSector, kSector) >= 0 ? kSector : kPage;
  if (direct_ < 0 || syscall(SYS_io_setup, kQueueDepth, &context_) != 0) {
    throw Error("cannot prepare to read {}: {}; see the system's limit fs.aio-max-nr",
                file_.path().string(), system_reason());
  }
}

bool ScatterReader::is_cached(const Run& run) {
  if (!knows_cache_) return false;
  const std::array<uint64_t, 2> range = {run.first, run.end - run.first};
  std::array<uint64_t, 5> pages{};  // The first number is of those in the cache.
  knows_cache_ = syscall(kCachestat, file_.descriptor(), range.data(), pages.data(), 0) == 0;
  return pages[0] == divide_up(run.end, kPage) - run.first / kPage;
}

void ScatterReader::read(std::span<Read> reads) {
  std::ranges::sort(reads, {}, &Read::offset);
  std::vector<Run> uncached;
  Buffer<char> cached;
  for (size_t first = 0, end = 0; first < reads.size(); first = end) {
    Run run{reads[first].offset, reads[first].offset + reads[first].size};
    for (end = first + 1; end < reads.size(); ++end) {
      const Read& next = reads[end];
      if (next.offset > run.end + kLongestGap || next.offset + next.size > run.first + kLongestRun)
        break;
      run.end = std::max(run.end, next.offset + next.size);
    }
    run.reads = reads.subspan(first, end - first);
    if (!is_cached(run)) {
      uncached.push_back(run);
    } else if (run.reads.size() == 1) {
      file_.read(run.first, run.reads[0].out, run.reads[0].size);
    } else {
      cached.resize(run.end - run.first);
      file_.read(run.first, cached.data(), cached.size());
      scatter(run.reads, run.first, cached.data());
    }
  }
  if (!uncached.empty()) read_direct(uncached);
}

void ScatterReader::read_direct(std::span<const Run> runs) {
  if (context_ == 0) open_direct();
  size_t room = 0;
  for (const Run& run : runs) room = std::max(room, round_up(run.end - run.first, kPage) + kPage);
  buffers_.resize(std::min(kQueueDepth, runs.size()) * room + kPage);
  char* const buffers = page_aligned(buffers_.data());
  const auto start_of = [&](const Run& run) { return run.first / block_ * block_; };

  // A lane is a request with its buffer.
  std::vector<iocb> lanes(std::min(kQueueDepth, runs.size()));
  std::vector<const Run*> run_of(lanes.size());
  std::vector<size_t> idle(lanes.size());
  std::iota(idle.begin(), idle.end(), 0);
  std::vector<iocb*> unsent;
  std::vector<io_event> events(lanes.size());
  int failure = 0;  // After one, the reads under way must still end before their buffers go.
  for (size_t next = 0; (next < runs.size() && failure == 0) || idle.size() < lanes.size();) {
    for (; !idle.empty() && next < runs.size() && failure == 0; idle.pop_back()) {
      const size_t lane = idle.back();
      const Run& run = *(run_of[lane] = &runs[next++]);
      lanes[lane] = {.aio_data = lane,
                     .aio_lio_opcode = IOCB_CMD_PREAD,
                     .aio_fildes = static_cast<uint32_t>(direct_),
                     .aio_buf = reinterpret_cast<uintptr_t>(buffers + lane * room),
                     .aio_nbytes = round_up(run.end, block_) - start_of(run),
                     .aio_offset = static_cast<int64_t>(start_of(run))};
      unsent.push_back(&lanes[lane]);
    }
    while (!unsent.empty()) {
      const long sent = syscall(SYS_io_submit, context_, unsent.size(), unsent.data());
      if (sent < 0) {
        failure = errno;
        for (const iocb* lane : unsent) idle.push_back(lane->aio_data);
      }
      unsent.erase(unsent.begin(), sent < 0 ? unsent.end() : unsent.begin() + sent);
    }
    // Requests go to the disk in batches, since each notice to it costs as much as several reads.
    const size_t least = std::min(lanes.size() - idle.size(), kQueueDepth / 2);
    const long ended = TEMP_FAILURE_RETRY(
        syscall(SYS_io_getevents, context_, least, events.size(), events.data(), nullptr));
    if (ended < 0) throw Error("cannot read {}: {}", file_.path().string(), system_reason());
    for (const io_event& event : std::span(events).first(ended)) {
      const Run& run = *run_of[event.data];
      if (event.res < static_cast<int64_t>(run.end - start_of(run))) {
        failure = event.res < 0 ? static_cast<int>(-event.res) : ENODATA;
      } else {
        scatter(run.reads, start_of(run), buffers + event.data * room);
      }
      idle.push_back(event.data);
    }
  }
  if (failure == 0) return;
  throw Error(
      "cannot read {}: {}", file_.path().string(),
      failure == ENODATA ? "it has been cut short" : std::generic_category().message(failure));
}

}  // namespace oarlock
