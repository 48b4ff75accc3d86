#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <string_view>

namespace spdlog {
class logger;
}

namespace oarlock {

std::string counted(size_t count, const char* noun);  // "1 step", "2 steps"

// Standard error: messages, and a progress line. For one thread at a time.
class Log {
 public:
  Log();
  ~Log();
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;

  void info(std::string_view text);
  void warning(std::string_view text);
  void error(std::string_view text);

  // A terminal shows one line that changes; a file or pipe gets a line every few seconds.
  void progress(std::string_view text);
  void clear_progress();

 private:
  using Clock = std::chrono::steady_clock;

  std::shared_ptr<spdlog::logger> logger_;
  bool terminal_;
  bool line_open_ = false;
  Clock::time_point last_progress_ = Clock::now();
};

}  // namespace oarlock
