#pragma once

// Files, with every result checked. Messages name the path and the system's reason. A path may be
// the URL of a file in an object store, unless a function says otherwise; see storage/storage.h.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace oarlock {

using Path = std::filesystem::path;

// The text for `errno`.
std::string system_reason();

// Whether `path` lies in an object store, as s3://bucket/run does.
bool is_url(const Path& path);
// Throws InputError if `path` is the URL of a store that Oarlock lacks, such as gs://bucket/run.
// The system would take that for a local folder named "gs:".
void refuse_unknown_url(const Path& path);
// Throws InputError, which begins with `what`, if `path` is any URL.
void require_local(const Path& path, std::string_view what);

// std::filesystem's functions take a URL for a relative path. These give it in its one spelling.
Path absolute_path(const Path& path);
Path canonical_path(const Path& path);  // With links resolved, as far as the path exists.
// `path` as seen from the folder `base`.
Path path_from(const Path& base, const Path& path);
// Local files must exist to be the same.
bool is_same_file(const Path& one, const Path& other);

// Also false if a local path cannot be examined, as for lack of permission.
bool path_exists(const Path& path);

// An open local file without a name, which no kill can leave behind. Its methods throw Error. Any
// thread may call them.
class TemporaryFile {
 public:
  // An empty `folder` stands for $TMPDIR.
  explicit TemporaryFile(const Path& folder = {});
  ~TemporaryFile();
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;

  int descriptor() const { return descriptor_; }
  void write_at(uint64_t offset, const void* data, size_t size) const;
  void read_at(uint64_t offset, void* data, size_t size) const;

 private:
  std::string name_;  // For messages.
  int descriptor_ = -1;
};

// A whole file, mapped read-only. Throws InputError if it cannot be opened. The mapping lasts as
// long as the object, and any thread may read it. A file of an object store is copied to $TMPDIR.
class MappedFile {
 public:
  enum class Fetch { kAtOnce, kOnDemand };

  explicit MappedFile(const Path& path, Fetch fetch = Fetch::kAtOnce);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::span<const std::byte> bytes() const { return {data_, size_}; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data_), size_}; }

  // A local path by which to open the same bytes again.
  Path local_path() const;
  // With kOnDemand, a range of a file in an object store reads as zeros until it has been fetched.
  void fetch(size_t offset, size_t size) const;

  // Drops the pages that hold this range from the process's resident memory. They stay readable.
  void forget(size_t offset, size_t size) const;

  // Reading a page that the file has lost raises SIGBUS. After this call the whole mapping turns to
  // zeros instead, so the caller must ask `lost_pages` or `require_unchanged` after each read.
  void survive_lost_pages() const;
  bool lost_pages() const;
  // Throws Error if the mapping may differ from the file that was opened. If the file has been
  // touched in any way since the last call, `is_intact` decides by its content. Thread-safe.
  void require_unchanged(const std::function<bool()>& is_intact) const;

 private:
  struct Guard;
  struct Copy;

  void map(int descriptor, size_t size);

  Path path_;
  std::unique_ptr<Copy> copy_;  // Set for a file of an object store.
  std::byte* data_ = nullptr;
  size_t size_ = 0;
  uint64_t device_ = 0;
  uint64_t inode_ = 0;
  // The file's ctime when it was last known to be intact.
  mutable std::atomic<int64_t> changed_at_{0};
  mutable std::atomic<Guard*> guard_{nullptr};
};

// Throws InputError if the file cannot be read or is larger than `max_bytes`.
std::string read_file(const Path& path, size_t max_bytes);

enum class Durability { kVisible, kSurvivesPowerLoss };

using Permissions = std::filesystem::perms;

// The most permissions that a file in `folder` may have if it is made from `sources`: nobody who
// cannot read them all may use it. Sources that are absent do not count, and those in an object
// store count as private.
Permissions permissions_from(std::span<const Path> sources, const Path& folder);
// Removes from `path`, if it exists, every permission that is not in `most`. Throws InputError if
// the system refuses.
void limit_permissions(const Path& path, Permissions most);

// Whether a process that is killed while it writes may leave its temporary file. It may within a
// run folder, which the next start clears up.
enum class Leftovers { kAllowed, kNone };

// Replaces a file atomically: it writes beside `path` and renames on commit, so readers see the old
// file or the whole new one. The new file has no permission that `most`, the umask or the old file
// denies to others. Without a commit nothing is left. Throws InputError if the file cannot be
// created, and Error if writing fails. For an object store it writes in $TMPDIR, and uploads on
// commit. For one thread at a time.
class FileWriter {
 public:
  explicit FileWriter(Path path, Permissions most = Permissions::all,
                      Leftovers leftovers = Leftovers::kAllowed);
  ~FileWriter();
  FileWriter(const FileWriter&) = delete;
  FileWriter& operator=(const FileWriter&) = delete;

  // Buffered, except for data larger than the buffer, which is written at once.
  void append(const void* data, size_t size);
  void append(std::string_view text) { append(text.data(), text.size()); }
  // Unbuffered. It does not move the position at which `append` continues.
  void write_at(uint64_t offset, const void* data, size_t size);
  uint64_t appended() const { return flushed_ + pending_.size(); }

  // Waits until what has been written is on the disk, so that a durable commit has little left.
  void write_back();

  // A local path by which to read all that has been written, until the commit.
  Path content();

  // `destination` is as in PutOptions.
  void commit(Durability durability, const Path& destination = {});

 private:
  void flush();

  Path path_;
  std::unique_ptr<TemporaryFile> staged_;  // For an object store, in place of the next three.
  Path temporary_;                         // Empty while the file has no name.
  int lock_ = -1;  // A copy of the descriptor, to keep a partial file locked until it is renamed.
  int descriptor_ = -1;
  uint64_t flushed_ = 0;
  std::string pending_;
};

void write_file(const Path& path, std::string_view text, Durability durability);

// A new folder in $TMPDIR, removed with all that it holds when the object is destroyed.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const Path& path() const { return path_; }

 private:
  Path path_;
};

// Makes a file's content, or the creations and renames inside a folder, survive a power loss. What
// is in an object store does already.
void sync_path(const Path& path);

}  // namespace oarlock
