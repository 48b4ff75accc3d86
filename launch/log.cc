#include "launch/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <utility>

namespace oarlock {

std::string counted(size_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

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
}

void Log::warning(std::string_view text) {
  clear_progress();
  logger_->warn("warning: {}", text);
}

void Log::error(std::string_view text) {
  clear_progress();
  logger_->error("error: {}", text);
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
