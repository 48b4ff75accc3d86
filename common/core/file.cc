#include "common/core/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <random>
#include <system_error>
#include <utility>

#include "common/core/error.h"

namespace oarlock {
namespace {

constexpr size_t kWriteBufferBytes = size_t{1} << 18;

// Closes a descriptor whose close cannot lose data.
struct ReadOnly {
  explicit ReadOnly(const Path& path)
      : descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {}
  ReadOnly(const ReadOnly&) = delete;
  ReadOnly& operator=(const ReadOnly&) = delete;
  ~ReadOnly() {
    if (descriptor >= 0) close(descriptor);
  }
  int descriptor;
};

}  // namespace

std::string system_reason() { return std::generic_category().message(errno); }

bool is_there(const Path& path) {
  std::error_code unreadable;
  return std::filesystem::exists(path, unreadable);
}

MappedFile::MappedFile(const Path& path) {
  const ReadOnly file(path);
  struct stat info {};
  if (file.descriptor < 0 || fstat(file.descriptor, &info) != 0) {
    throw InputError("cannot read {}: {}", path.string(), system_reason());
  }
  if (!S_ISREG(info.st_mode)) throw InputError("cannot read {}: not a plain file", path.string());
  if (info.st_size == 0) return;
  void* mapped = mmap(nullptr, info.st_size, PROT_READ, MAP_SHARED, file.descriptor, 0);
  if (mapped == MAP_FAILED) throw Error("cannot map {}: {}", path.string(), system_reason());
  data_ = static_cast<std::byte*>(mapped);
  size_ = info.st_size;
}

MappedFile::~MappedFile() {
  if (data_ != nullptr) munmap(data_, size_);
}

void MappedFile::forget(size_t offset, size_t size) const {
  const size_t start = offset - offset % sysconf(_SC_PAGESIZE);
  const size_t end = std::min(offset + size, size_);
  if (start < end) madvise(data_ + start, end - start, MADV_DONTNEED);
}

std::string read_file(const Path& path, size_t max_bytes) {
  const MappedFile file(path);
  if (file.text().size() > max_bytes) {
    throw InputError("{} has {} bytes; the limit is {}", path.string(), file.text().size(),
                     max_bytes);
  }
  return std::string(file.text());
}

FileWriter::FileWriter(Path path)
    : path_(std::move(path)),
      temporary_(fmt::format("{}.{:08x}.tmp", path_.string(), std::random_device()())) {
  // A rename would replace a device or a pipe instead of writing to it.
  struct stat info {};
  if (stat(path_.c_str(), &info) == 0 && !S_ISREG(info.st_mode)) {
    throw InputError("cannot write {}: not a plain file", path_.string());
  }
  descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) throw InputError("cannot write {}: {}", path_.string(), system_reason());
}

FileWriter::~FileWriter() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void FileWriter::append(const void* data, size_t size) {
  if (pending_.size() + size > kWriteBufferBytes) flush();
  if (size > kWriteBufferBytes) {
    write_at(flushed_, data, size);
    flushed_ += size;
  } else if (size > 0) {
    pending_.append(static_cast<const char*>(data), size);
  }
}

void FileWriter::flush() {
  write_at(flushed_, pending_.data(), pending_.size());
  flushed_ += pending_.size();
  pending_.clear();
}

void FileWriter::write_at(uint64_t offset, const void* data, size_t size) {
  for (size_t done = 0; done < size;) {
    const ssize_t written = pwrite(descriptor_, static_cast<const char*>(data) + done, size - done,
                                   static_cast<off_t>(offset + done));
    if (written >= 0) {
      done += written;
    } else if (errno != EINTR) {
      throw Error("cannot write {}: {}", path_.string(), system_reason());
    }
  }
}

void FileWriter::write_back() {
  if (fdatasync(descriptor_) != 0)
    throw Error("cannot write {}: {}", path_.string(), system_reason());
}

void FileWriter::commit(Durability durability) {
  flush();
  const bool sync = durability == Durability::kSurvivesPowerLoss;
  if ((sync && fsync(descriptor_) != 0) || close(std::exchange(descriptor_, -1)) != 0 ||
      rename(temporary_.c_str(), path_.c_str()) != 0) {
    throw Error("cannot write {}: {}", path_.string(), system_reason());
  }
  temporary_.clear();
  if (sync) sync_folder(std::filesystem::absolute(path_).parent_path());
}

void write_file(const Path& path, std::string_view text, Durability durability) {
  FileWriter writer(path);
  writer.append(text);
  writer.commit(durability);
}

ScratchFolder::ScratchFolder() {
  std::string name = (std::filesystem::temp_directory_path() / "oarlock-XXXXXX").string();
  if (mkdtemp(name.data()) == nullptr) throw Error("cannot create {}: {}", name, system_reason());
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void sync_folder(const Path& folder) {
  const ReadOnly file(folder);
  if (file.descriptor < 0 || fsync(file.descriptor) != 0) {
    throw Error("cannot sync {}: {}", folder.string(), system_reason());
  }
}

}  // namespace oarlock
