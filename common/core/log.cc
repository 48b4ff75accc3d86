#include "common/core/log.h"

#include <fcntl.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <ctime>
#include <utility>

#include "common/core/storage/late_writer.h"

namespace oarlock {
namespace {

constexpr size_t kMostBacklogBytes = 1 << 16;

// Puts the time before each line of `text`. It is UTC, since hosts may be in different zones.
std::string timed_lines(std::string_view text, std::chrono::system_clock::time_point when =
                                                   std::chrono::system_clock::now()) {
  const auto millis =
      std::chrono::floor<std::chrono::milliseconds>(when.time_since_epoch()).count();
  const time_t seconds = millis / 1000;
  tm parts{};
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%FT%T", gmtime_r(&seconds, &parts));
  std::string lines;
  for (size_t first = 0; first < text.size();) {
    const std::string_view line = text.substr(first, text.find('\n', first) - first);
    lines += fmt::format("{}.{:03}Z {}\n", stamp.data(), millis % 1000, line);
    first += line.size() + 1;
  }
  return lines;
}

}  // namespace

AppendFile::AppendFile(Path path) : path_(std::move(path)) {
  if (is_url(path_)) {
    late_ = std::make_unique<LateWriter>(path_);
    return;
  }
  std::error_code ignored;  // Opening then fails too.
  std::filesystem::create_directory(path_.parent_path(), ignored);
  // Without O_NONBLOCK a pipe of that name would hold us for ever.
  descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0666);
  if (descriptor_ < 0)
    problem_ = fmt::format("cannot write {}: {}", path_.string(), system_reason());
}

AppendFile::~AppendFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

void AppendFile::flush() {
  if (late_) late_->flush();
}

bool AppendFile::append(std::string_view bytes) {
  if (late_) late_->append(std::exchange(bytes, {}));
  while (descriptor_ >= 0 && !bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0) {
      problem_ = fmt::format("cannot write {}: {}", path_.string(), system_reason());
      break;
    }
    bytes.remove_prefix(written);
  }
  return bytes.empty();
}

void LogFile::write(std::string_view text) { file_.append(timed_lines(text)); }

Log::Log()
    : logger_(std::make_shared<spdlog::logger>(
          "oarlock", std::make_shared<spdlog::sinks::stderr_color_sink_st>())),
      terminal_(isatty(STDERR_FILENO) == 1) {
  logger_->set_pattern("%v");
}

Log::~Log() { clear_progress(); }

void Log::info(std::string_view text) {
  clear_progress();
  logger_->info(text);
  note(text);
}

void Log::warning(std::string_view text) {
  clear_progress();
  logger_->warn("warning: {}", text);
  note(fmt::format("warning: {}", text));
}

void Log::error(std::string_view text) {
  clear_progress();
  logger_->error("error: {}", text);
  note(fmt::format("error: {}", text));
}

void Log::copy_to(const Path& path, std::string_view heading) {
  if (!file_.emplace(path).append(timed_lines(heading, began_) + std::exchange(backlog_, "")))
    warning(file_->problem() + "; going on without that log");
}

void Log::note(std::string_view text) {
  if (file_) {
    file_->append(timed_lines(text));
  } else if (backlog_.size() < kMostBacklogBytes) {
    backlog_ += timed_lines(text);
  }
}

void Log::progress(std::string_view text) {
  using std::chrono::milliseconds;
  const Clock::time_point now = Clock::now();
  if (now - last_progress_ < milliseconds(terminal_ ? 100 : 2000)) return;
  last_progress_ = now;
  if (!terminal_) return logger_->info(text);
  // A line that wrapped could not be drawn over.
  winsize size{};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
  const std::string_view shown = text.substr(0, size.ws_col > 0 ? size.ws_col - 1 : 79);
  std::fputs(fmt::format("\r{}\033[K", shown).c_str(), stderr);  // The terminal may have gone.
  line_open_ = true;
}

void Log::clear_progress() {
  if (std::exchange(line_open_, false)) std::fputs("\r\033[K", stderr);
}

}  // namespace oarlock
