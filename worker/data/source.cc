#include "worker/data/source.h"

#include <poll.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <utility>

#include "common/core/error.h"

namespace oarlock {

bool is_pipe(const Path& path) {
  struct stat info {};
  return path == kStandardInput ||
         (stat(path.c_str(), &info) == 0 && (S_ISFIFO(info.st_mode) || S_ISCHR(info.st_mode)));
}

int open_pipe(const Path& path) {
  // Standard input may be a socket, which cannot be opened by a name.
  const int pipe = path == kStandardInput ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                          : open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (pipe < 0) throw InputError("cannot read {}: {}", path.string(), system_reason());
  return pipe;
}

PipeCopy::PipeCopy(const Path& pipe, const Path& folder)
    : name_(pipe), folder_(folder), pipe_(open_pipe(pipe)) {
  std::string name = folder / "pipe-XXXXXX";
  copy_ = mkostemp(name.data(), O_CLOEXEC);
  if (copy_ < 0) {
    const std::string reason = system_reason();
    close(pipe_);
    throw InputError("cannot write in {}: {}", folder.string(), reason);
  }
  unlink(name.c_str());
}

PipeCopy::~PipeCopy() {
  if (pipe_ >= 0) close(pipe_);
  close(copy_);
}

void PipeCopy::fill(uint64_t size, const std::function<void()>& waiting) {
  constexpr int kWaitMillis = 100;
  std::array<char, size_t{1} << 16> bytes;
  while (size_ < size && pipe_ >= 0) {
    waiting();
    // Until its first writer comes, a named pipe reads as ended, but does not poll as ready.
    pollfd request{pipe_, POLLIN, 0};
    if (poll(&request, 1, kWaitMillis) <= 0) continue;
    const ssize_t got = read(pipe_, bytes.data(), bytes.size());
    if (got < 0 && errno != EINTR && errno != EAGAIN) {
      throw InputError("cannot read {}: {}", name_.string(), system_reason());
    }
    if (got == 0) close(std::exchange(pipe_, -1));
    for (ssize_t done = 0; done < got;) {
      const ssize_t written = TEMP_FAILURE_RETRY(write(copy_, &bytes[done], got - done));
      if (written < 0) {
        throw Error("cannot keep a copy of {} in {}: {}", name_.string(), folder_.string(),
                    system_reason());
      }
      done += written;
      size_ += written;
    }
  }
}

Source::Source(const CacheRequest& request, const Path& path, std::function<void()> waiting)
    : name_(path.string()), waiting_(std::move(waiting)), folder_(request.folder) {
  if (is_url(path)) {
    remote_ = std::make_unique<RemoteFile>(path);
    return;
  }
  if (oarlock::is_pipe(path)) {
    std::shared_ptr<PipeCopy>& copy = request.files.pipes->copies[path];
    if (!copy) copy = std::make_shared<PipeCopy>(path, request.folder);
    pipe_ = copy;
    return;
  }
  file_ = std::make_unique<ReadOnlyFile>(path);
  if (file_->descriptor < 0) throw InputError("cannot read {}: {}", name_, system_reason());
}

size_t Source::read_at(uint64_t offset, void* out, size_t size) const {
  if (remote_) return remote_->read_at(offset, out, size);
  if (pipe_) pipe_->fill(offset + size, waiting_);
  size_t done = 0;
  while (done < size) {
    const ssize_t got = TEMP_FAILURE_RETRY(pread(descriptor(), static_cast<char*>(out) + done,
                                                 size - done, static_cast<off_t>(offset + done)));
    if (got < 0) throw InputError("cannot read {}: {}", name_, system_reason());
    if (got == 0) break;
    done += got;
  }
  return done;
}

uint64_t Source::size() const {
  if (remote_) return remote_->size();
  if (pipe_) pipe_->fill(UINT64_MAX, waiting_);
  struct stat info {};
  if (fstat(descriptor(), &info) != 0) {
    throw InputError("cannot read {}: {}", name_, system_reason());
  }
  return info.st_size;
}

Path Source::whole_file() const {
  if (remote_ && !copy_) {
    auto copy = std::make_unique<TemporaryFile>(is_folder(folder_) ? folder_ : Path());
    const StorageWait wait(waiting_);
    remote_->download(std::array{Range{0, remote_->size()}}, *copy);
    copy_ = std::move(copy);
  }
  if (remote_) return fmt::format("/proc/{}/fd/{}", getpid(), copy_->descriptor());
  if (pipe_) pipe_->fill(UINT64_MAX, waiting_);
  // /dev/fd/3 and its like name other files in another process.
  if (!pipe_ && !name_.starts_with("/dev/fd/") && !name_.starts_with("/proc/self/")) return name_;
  return fmt::format("/proc/{}/fd/{}", getpid(), descriptor());
}

}  // namespace oarlock
