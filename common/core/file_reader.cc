#include "common/core/file_reader.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "common/core/error.h"

namespace oarlock {

FileReader::FileReader(Path path) : path_(std::move(path)), file_(path_) {
  struct stat info {};
  if (file_.descriptor < 0 || fstat(file_.descriptor, &info) != 0) {
    throw InputError("cannot read {}: {}", path_.string(), system_reason());
  }
  size_ = info.st_size;
}

void FileReader::read_at(uint64_t offset, void* data, size_t size) const {
  for (size_t done = 0; done < size;) {
    const ssize_t got = pread(file_.descriptor, static_cast<char*>(data) + done, size - done,
                              static_cast<off_t>(offset + done));
    if (got > 0) {
      done += got;
    } else if (got == 0 || errno != EINTR) {
      throw Error("cannot read {}: {}", path_.string(),
                  got == 0 ? "it has been cut short" : system_reason());
    }
  }
}

}  // namespace oarlock
