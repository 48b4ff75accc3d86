#pragma once

// Where files are kept: in the file system, or in an object store such as S3. A Path names either,
// and `storage_of` gives its back end. file.h reads and writes whole files on both.

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/core/clock.h"
#include "common/core/error.h"
#include "common/core/file.h"
#include "common/core/poll.h"
#include "common/core/range.h"

namespace oarlock {

struct FileInfo {
  uint64_t bytes = 0;
  std::string version;  // Differs once the file has other content.
  Millis age{0};        // By the storage's own clock. A listing leaves it 0.
};

struct FolderEntry {
  std::string name;  // The path below the listed folder.
  bool is_folder = false;
  std::optional<FileInfo> info;  // Set for the files of an object store.
};

// The bytes of a file that is to be stored. Any stretch may be asked for more than once.
struct Content {
  static Content of(std::string_view text);  // It borrows `text`.

  uint64_t bytes = 0;
  std::function<void(uint64_t offset, std::span<char> out)> read;
};

struct PutOptions {
  static constexpr const char* kAbsent = "";

  // If set, the file is written only if it has this version now, or with kAbsent if there is none.
  std::optional<std::string> expected;
  // If set, the file will not be read before it has been moved, most likely to this path. An object
  // store can then move it there without a copy. Until then it is listed under a longer name.
  Path destination;
};

// An object store has not answered within the patience of StorageWait. It is no InputError, so that
// nothing takes it for a damaged file.
class StoreUnreachable : public Error {
 public:
  using Error::Error;
};

// Stores whole files. A folder exists in an object store for as long as a file lies below it. Every
// method is thread-safe, and throws Error or InputError with the path and the cause.
class Storage {
 public:
  enum class Depth { kChildren, kAllFiles };
  struct Head {
    FileInfo info;
    std::string text;
  };
  using Sink = std::function<void(uint64_t offset, std::span<const char> bytes)>;

  virtual ~Storage() = default;

  // A file's description and its first `most` bytes. Nothing if there is no such file.
  virtual std::optional<Head> head(const Path& file, size_t most) = 0;
  // Hands `ranges` of the file to `sink` on this thread, in any order and perhaps twice. Throws
  // InputError if the file no longer has that version.
  virtual void read(const Path& file, const std::string& version, std::span<const Range> ranges,
                    const Sink& sink) = 0;
  // Empty if there is no such folder. It may stop once it has `enough` entries.
  virtual std::vector<FolderEntry> list(const Path& folder, Depth depth, size_t enough) = 0;

  // Readers see the old file or the whole new one. Returns the new version, or nothing if the file
  // was not as expected.
  virtual std::optional<std::string> put(const Path& file, const Content& content,
                                         const PutOptions& options) = 0;
  // In an object store both names exist for a moment.
  virtual void move(const Path& from, const Path& to) = 0;
  // Does nothing if there is no such file.
  virtual void remove(const Path& file) = 0;

  // Drops the unfinished uploads of files whose paths begin with `prefix`. No listing shows them.
  virtual void abandon_uploads(const Path& /*prefix*/) {}
  // Whether someone without credentials can fetch the file.
  virtual bool is_public(const Path& /*file*/) { return false; }
};

Storage& storage_of(const Path& path);
Storage& local_storage();
// Makes `storage` the object store of the paths that begin with "SCHEME:/". It is for tests, and no
// other thread may use any storage meanwhile.
void mount_storage(const std::string& scheme, std::shared_ptr<Storage> storage);

// Says how this thread waits for an object store, for as long as the object lives.
class StorageWait {
 public:
  // For what can be done without, or is tried again later anyway.
  static constexpr Millis kBrief{3000};

  // `poll` is called while a request takes long or is repeated, and may throw to cancel it.
  explicit StorageWait(Poll poll);
  // Gives up after `patience`, and calls no poll of an outer wait. So a destructor can use it.
  explicit StorageWait(Millis patience, Poll poll = {});
  ~StorageWait();
  StorageWait(const StorageWait&) = delete;
  StorageWait& operator=(const StorageWait&) = delete;

  // For the threads that have no patience of their own. 0 means for ever.
  static void set_default_patience(Millis patience);
  // How long a store may go on failing. Nothing if neither this thread nor the process has said.
  static std::optional<Millis> patience();
  static void poll();

 private:
  Poll poll_;
  std::optional<Millis> patience_;
  const StorageWait* outer_;
};

// Runs a clean-up or a look that can be done without. Returns false if it has failed, or the store
// has not answered briefly.
bool try_briefly(const std::function<void()>& work) noexcept;

std::optional<FileInfo> file_info(const Path& file);
bool is_folder(const Path& path);
std::vector<FolderEntry> list_folder(const Path& folder,
                                     Storage::Depth depth = Storage::Depth::kChildren);
// Whether the file was absent, and this call has made it.
bool create_if_absent(const Path& file, std::string_view text);
// With its parents. An object store needs none.
void make_folder(const Path& folder);
void move_file(const Path& from, const Path& to);
void remove_file(const Path& file);
// Removes a file, or a folder with all that it holds.
void remove_tree(const Path& path);
// Copies a file within a storage or between two. The copy appears whole.
void copy_whole_file(const Path& from, const Path& to, Permissions most = Permissions::all);

}  // namespace oarlock
