#pragma once

// What bench_exchange's measurements of Oarlock and of its limits share.

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <functional>
#include <random>
#include <vector>

#include "common/core/error.h"
#include "common/core/file.h"
#include "common/core/ids.h"

namespace oarlock::bench {

inline constexpr size_t kIdsInBatch = 65536;

// The mean over about two seconds, after a few rounds to warm up.
inline double seconds_each(const std::function<void()>& round) {
  using Clock = std::chrono::steady_clock;
  for (int i = 0; i < 4; ++i) round();
  const Clock::time_point start = Clock::now();
  size_t rounds = 0;
  for (; Clock::now() - start < std::chrono::seconds(2); ++rounds) round();
  return std::chrono::duration<double>(Clock::now() - start).count() / static_cast<double>(rounds);
}

// So many that no row is still in a cache when its batch comes round again.
inline std::vector<std::vector<Id>> uniform_batches(size_t rows) {
  std::mt19937_64 random(1);
  std::vector<std::vector<Id>> batches(64, std::vector<Id>(kIdsInBatch));
  for (std::vector<Id>& batch : batches) {
    for (Id& id : batch) id = random() % rows;
  }
  return batches;
}

// A server in a process of its own, for as long as this lives. Make it before any thread.
class ServerProcess {
 public:
  // `serve` calls its argument with the port that it listens on.
  explicit ServerProcess(const std::function<void(const std::function<void(uint16_t)>&)>& serve) {
    std::array<int, 2> ends{};
    pid_ = pipe(ends.data()) == 0 ? fork() : -1;
    if (pid_ < 0) throw Error("cannot start a process: {}", system_reason());
    if (pid_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      serve([&](uint16_t port) {
        if (write(ends[1], &port, sizeof(port)) != sizeof(port)) _exit(1);
      });
      _exit(0);
    }
    close(ends[1]);
    if (read(ends[0], &port_, sizeof(port_)) != sizeof(port_)) throw Error("the server has gone");
    close(ends[0]);
  }
  ServerProcess(const ServerProcess&) = delete;
  ServerProcess& operator=(const ServerProcess&) = delete;
  ~ServerProcess() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  pid_t pid() const { return pid_; }
  uint16_t port() const { return port_; }

 private:
  pid_t pid_ = 0;
  uint16_t port_ = 0;
};

// Seconds for a batch, in a table that has its rows at their ids and so needs no index.
double bare_table_seconds(size_t rows, size_t dim, size_t threads);
// Seconds for bare ZeroMQ to carry so many bytes to another process and back.
double echo_seconds(size_t bytes);

}  // namespace oarlock::bench
