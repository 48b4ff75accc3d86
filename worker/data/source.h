#pragma once

// An input's bytes as they are stored, whether in a file, an object store or a pipe.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "common/core/file.h"
#include "common/core/read_only_file.h"
#include "common/core/storage/remote_file.h"
#include "worker/data/dataset.h"

namespace oarlock {

inline constexpr const char* kStandardInput = "/dev/stdin";

// Whether `path` can be read only once: standard input, a pipe or a device.
bool is_pipe(const Path& path);
// A descriptor for reading one, which the caller must close. Throws InputError.
int open_pipe(const Path& path);

// What has come through a pipe so far, in an unlinked temporary file. Readers may pass over an
// input several times, and only what they ask for is taken from the pipe. DataFiles owns it. For
// one thread at a time.
class PipeCopy {
 public:
  PipeCopy(const Path& pipe, const Path& folder);
  ~PipeCopy();
  PipeCopy(const PipeCopy&) = delete;
  PipeCopy& operator=(const PipeCopy&) = delete;

  // Returns once the copy has `size` bytes or the pipe has ended. Calls `waiting` often.
  void fill(uint64_t size, const std::function<void()>& waiting);
  int descriptor() const { return copy_; }

 private:
  Path name_;
  Path folder_;
  int pipe_ = -1;  // -1 once it has ended.
  int copy_ = -1;
  uint64_t size_ = 0;
};

// One input, open for reading at any offset. Throws InputError. For one thread at a time, which
// for a pipe must be one that may call `waiting`.
class Source {
 public:
  // A pipe's copy is made in the request's folder. `waiting` may throw to cancel.
  Source(const CacheRequest& request, const Path& path, std::function<void()> waiting);

  const std::string& name() const { return name_; }
  bool is_pipe() const { return pipe_ != nullptr; }
  // Gives fewer than `size` bytes only at the end.
  size_t read_at(uint64_t offset, void* out, size_t size) const;

  // These two take in all of a pipe.
  uint64_t size() const;
  // A path by which another process can open the bytes, while this object lives.
  Path whole_file() const;

 private:
  int descriptor() const { return pipe_ ? pipe_->descriptor() : file_->descriptor; }

  std::string name_;
  std::function<void()> waiting_;
  std::unique_ptr<ReadOnlyFile> file_;  // Exactly one of these three is set.
  std::shared_ptr<PipeCopy> pipe_;
  std::unique_ptr<RemoteFile> remote_;
  Path folder_;
  mutable std::unique_ptr<TemporaryFile> copy_;  // Of `remote_`, once another process needs it.
};

}  // namespace oarlock
