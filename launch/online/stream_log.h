#pragma once

// RUN/stream/log.jsonl: what a run has taken from its stream, in order. docs/online.md gives the
// format. An object store cannot append, so there the log goes on in numbered pieces.

#include <cstdint>
#include <istream>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/core/log.h"
#include "common/core/storage/storage.h"

namespace oarlock {

// A file of the stream, as it was when it was read.
struct StreamFile {
  std::string name;  // Its path below the followed folder.
  uint64_t bytes = 0;
  std::string hash;
  // These let a resumed run know the file without reading it, even if it has been renamed.
  uint64_t inode = 0;
  int64_t born = 0;     // In nanoseconds since 1970.
  int64_t changed = 0;  // The same.
  // The run takes `rows` rows, after the first `skip`, which it took before the file grew.
  uint64_t skip = 0;
  uint64_t rows = 0;
};

// The next `rows` rows of the files so far make the steps from `step` on.
struct StreamSegment {
  uint64_t step = 0;
  uint64_t rows = 0;
};

using StreamEntry = std::variant<StreamFile, StreamSegment>;

Path stream_log_path(const Path& run);

// Starts the log anew. The model's transforms are fitted on `first_files`.
void begin_stream_log(const Path& run, const std::vector<StreamFile>& first_files);

// Reads a log from its start, in bounded memory. It takes a last line without its newline for one
// that was never written. Throws InputError, naming the file, if the log is missing or damaged. For
// one thread at a time.
class StreamLogReader {
 public:
  explicit StreamLogReader(const Path& run);

  const std::vector<StreamFile>& first_files() const { return first_files_; }
  std::optional<StreamEntry> next();

 private:
  friend class StreamLogWriter;

  bool open(uint64_t piece);
  std::optional<std::string> next_line();

  Path run_;
  uint64_t piece_ = 0;  // The members below are about this piece, up to `first_files_`.
  Path path_;
  std::unique_ptr<std::istream> file_;
  Storage::Head remote_;  // All of it, if it is in an object store.
  uint64_t bytes_ = 0;
  uint64_t lines_ = 0;
  std::vector<StreamFile> first_files_;
};

// Adds to a log that a reader has read through. Throws Error. For one thread at a time.
class StreamLogWriter {
 public:
  StreamLogWriter(const Path& run, const StreamLogReader& whole);

  void append(const StreamEntry& entry);
  void sync();  // Makes all entries so far survive a power loss.

 private:
  Path run_;
  uint64_t piece_;
  std::optional<AppendFile> file_;  // Unset in an object store.
  std::string text_;                // There, the piece's lines and its stored version.
  std::string version_;
};

}  // namespace oarlock
