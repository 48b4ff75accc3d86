#include "common/core/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <random>
#include <system_error>
#include <utility>

#include "common/core/error.h"
#include "common/core/file_reader.h"
#include "common/core/partial_file.h"
#include "common/core/read_only_file.h"
#include "common/core/storage/storage.h"

namespace oarlock {
namespace {

constexpr size_t kWriteBufferBytes = size_t{1} << 18;

Path folder_of(const Path& file) { return file.has_parent_path() ? file.parent_path() : "."; }

}  // namespace

std::string system_reason() { return std::generic_category().message(errno); }

TemporaryFile::TemporaryFile(const Path& folder) {
  const Path parent = folder.empty() ? std::filesystem::temp_directory_path() : folder;
  name_ = "a temporary file in " + parent.string() + (folder.empty() ? " (TMPDIR)" : "");
  std::string name = parent / "oarlock-XXXXXX";
  descriptor_ = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor_ < 0) throw Error("cannot write {}: {}", name_, system_reason());
  unlink(name.c_str());
}

TemporaryFile::~TemporaryFile() { close(descriptor_); }

void TemporaryFile::write_at(uint64_t offset, const void* data, size_t size) const {
  write_fully(descriptor_, offset, data, size, name_);
}

void TemporaryFile::read_at(uint64_t offset, void* data, size_t size) const {
  read_fully(descriptor_, offset, data, size, name_);
}

// Uses read(2) and not a mapping: on a network file system, a file that is replaced meanwhile would
// raise SIGBUS. A read only fails, and the new file is then opened.
std::string read_file(const Path& path, size_t max_bytes) {
  const auto require_size = [&](uint64_t bytes) {
    if (bytes > max_bytes)
      throw InputError("{} has {} bytes; the limit is {}", path.string(), bytes, max_bytes);
  };
  if (is_url(path)) {
    std::optional<Storage::Head> head = storage_of(path).head(path, max_bytes);
    if (!head) throw InputError("cannot read {}: there is no such file", path.string());
    require_size(head->info.bytes);
    return std::move(head->text);
  }
  constexpr int kTries = 20;
  for (int tries = 1;; ++tries) {
    const ReadOnlyFile file(path);
    struct stat info {};
    ssize_t got = file.descriptor < 0 ? -1 : fstat(file.descriptor, &info);
    if (got == 0 && !S_ISREG(info.st_mode))
      throw InputError("cannot read {}: not a plain file", path.string());
    require_size(info.st_size);
    std::string text(info.st_size, '\0');
    size_t done = 0;
    while (got >= 0 && done < text.size() &&
           (got = TEMP_FAILURE_RETRY(read(file.descriptor, &text[done], text.size() - done))) > 0) {
      done += got;
    }
    text.resize(done);
    if (got >= 0) return text;
    if (errno == ESTALE && tries < kTries) continue;
    const std::string reason = system_reason();
    refuse_unknown_url(path);
    throw InputError("cannot read {}: {}", path.string(), reason);
  }
}

FileWriter::FileWriter(Path path, Permissions most, Leftovers leftovers) : path_(std::move(path)) {
  refuse_unknown_url(path_);
  if (is_url(path_)) {
    staged_ = std::make_unique<TemporaryFile>();
    return;
  }
  if (struct stat info{}; stat(path_.c_str(), &info) == 0) {
    // A rename would replace a device or a pipe instead of writing to it.
    if (!S_ISREG(info.st_mode))
      throw InputError("cannot write {}: not a plain file", path_.string());
    most &= permissions_from({&path_, 1}, path_.parent_path());
    most &= static_cast<Permissions>(info.st_mode) | Permissions::owner_all;
  }
  const mode_t mode = 0666 & static_cast<mode_t>(most);
  if (leftovers == Leftovers::kNone) {
    remove_abandoned_files(folder_of(path_));
    descriptor_ = create_partial_file(folder_of(path_), mode, temporary_);
    if (descriptor_ >= 0) lock_ = fcntl(descriptor_, F_DUPFD_CLOEXEC, 0);
  } else {
    temporary_ = fmt::format("{}.{:08x}.tmp", path_.string(), std::random_device()());
    descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  }
  if (descriptor_ < 0) throw InputError("cannot write {}: {}", path_.string(), system_reason());
}

FileWriter::~FileWriter() {
  if (descriptor_ >= 0) close(descriptor_);
  if (lock_ >= 0) close(lock_);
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
  staged_ ? staged_->write_at(offset, data, size)
          : write_fully(descriptor_, offset, data, size, path_.native());
}

void FileWriter::write_back() {
  if (!staged_ && fdatasync(descriptor_) != 0)
    throw Error("cannot write {}: {}", path_.string(), system_reason());
}

Path FileWriter::content() {
  flush();
  if (!temporary_.empty()) return temporary_;
  return fmt::format("/proc/self/fd/{}", staged_ ? staged_->descriptor() : descriptor_);
}

void FileWriter::commit(Durability durability, const Path& destination) {
  flush();
  if (staged_) {
    const auto read = [this](uint64_t offset, std::span<char> out) {
      staged_->read_at(offset, out.data(), out.size());
    };
    const auto bytes = static_cast<uint64_t>(lseek(staged_->descriptor(), 0, SEEK_END));
    storage_of(path_).put(path_, {bytes, read}, {.destination = destination});
    return staged_.reset();
  }
  const bool sync = durability == Durability::kSurvivesPowerLoss;
  const bool synced = !sync || fsync(descriptor_) == 0;
  if (synced && temporary_.empty()) temporary_ = name_partial_file(descriptor_, folder_of(path_));
  if (!synced || temporary_.empty() || close(std::exchange(descriptor_, -1)) != 0 ||
      rename(temporary_.c_str(), path_.c_str()) != 0) {
    throw Error("cannot write {}: {}", path_.string(), system_reason());
  }
  temporary_.clear();
  if (sync) sync_path(folder_of(path_));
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

void sync_path(const Path& path) {
  if (is_url(path)) return;
  const ReadOnlyFile file(path);
  if (file.descriptor < 0 || fsync(file.descriptor) != 0) {
    throw Error("cannot sync {}: {}", path.string(), system_reason());
  }
}

}  // namespace oarlock
