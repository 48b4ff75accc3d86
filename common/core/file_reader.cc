#include "common/core/file_reader.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "common/core/error.h"
#include "common/core/storage/remote_file.h"

namespace oarlock {

void read_fully(int descriptor, uint64_t offset, void* data, size_t size, const std::string& name) {
  for (size_t done = 0; done < size;) {
    const ssize_t got = pread(descriptor, static_cast<char*>(data) + done, size - done,
                              static_cast<off_t>(offset + done));
    if (got > 0) {
      done += got;
    } else if (got == 0 || errno != EINTR) {
      throw Error("cannot read {}: {}", name, got == 0 ? "it has been cut short" : system_reason());
    }
  }
}

void write_fully(int descriptor, uint64_t offset, const void* data, size_t size,
                 const std::string& name) {
  for (size_t done = 0; done < size;) {
    const ssize_t written = pwrite(descriptor, static_cast<const char*>(data) + done, size - done,
                                   static_cast<off_t>(offset + done));
    if (written >= 0) {
      done += written;
    } else if (errno != EINTR) {
      throw Error("cannot write {}: {}", name, system_reason());
    }
  }
}

FileReader::FileReader(Path path) : path_(std::move(path)) {
  if (is_url(path_)) {
    remote_ = std::make_unique<RemoteFile>(path_);
    size_ = remote_->size();
    return;
  }
  struct stat info {};
  if (file_.emplace(path_).descriptor < 0 || fstat(file_->descriptor, &info) != 0) {
    throw InputError("cannot read {}: {}", path_.string(), system_reason());
  }
  size_ = info.st_size;
}

FileReader::~FileReader() = default;

void FileReader::read_at(uint64_t offset, void* data, size_t size) const {
  if (file_) return read_fully(file_->descriptor, offset, data, size, path_.native());
  if (remote_->read_at(offset, data, size) < size)
    throw Error("cannot read {}: it has been cut short", path_.string());
}

}  // namespace oarlock
