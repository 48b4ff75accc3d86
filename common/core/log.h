#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "common/core/file.h"

namespace spdlog {
class logger;
}

namespace oarlock {

class LateWriter;

// The interval between the progress lines of a log file.
inline constexpr int kLogEverySeconds = 10;

// Appends to a file, which it creates along with its folder. Nothing is buffered, so a process that
// is killed loses nothing, unless the file is in an object store: a LateWriter then uploads it.
// Only `flush` throws. For one thread at a time.
class AppendFile {
 public:
  explicit AppendFile(Path path);
  ~AppendFile();
  AppendFile(const AppendFile&) = delete;
  AppendFile& operator=(const AppendFile&) = delete;

  bool append(std::string_view bytes);
  // Returns once another host would read all that has been appended.
  void flush();
  // Why the latest `append` that failed did so.
  const std::string& problem() const { return problem_; }

 private:
  Path path_;
  int descriptor_ = -1;
  std::unique_ptr<LateWriter> late_;
  std::string problem_;
};

// A node's log file, in which each line begins with the time. Lines that cannot be written are
// lost. A NodeLog owns it. For one thread at a time.
class LogFile {
 public:
  explicit LogFile(Path path) : file_(std::move(path)) {}
  void write(std::string_view text);

 private:
  AppendFile file_;
};

// Writes messages and a progress line to standard error, and optionally copies the messages to a
// file. A command, or the library code that starts a script's run, owns one and passes it by
// reference. For one thread at a time.
class Log {
 public:
  Log();
  ~Log();
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;

  void info(std::string_view text);
  void warning(std::string_view text);
  void error(std::string_view text);

  // From now on, messages also go to the file at `path`, with the time. The file first gets
  // `heading` and the messages so far. Those were held in memory because a command that is refused
  // must leave its run folder alone.
  void copy_to(const Path& path, std::string_view heading);
  // Writes to the log file only, and not to standard error.
  void note(std::string_view text);

  // A terminal shows one line that changes; a file or pipe gets a line every few seconds.
  void progress(std::string_view text);
  void clear_progress();

 private:
  using Clock = std::chrono::steady_clock;

  std::shared_ptr<spdlog::logger> logger_;
  std::optional<AppendFile> file_;
  std::chrono::system_clock::time_point began_ = std::chrono::system_clock::now();
  std::string backlog_;
  bool terminal_;
  bool line_open_ = false;
  Clock::time_point last_progress_ = Clock::now();
};

}  // namespace oarlock
