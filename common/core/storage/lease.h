#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "common/core/storage/storage.h"

namespace oarlock {

// A lock in an object store: a file that is created, renewed and taken over only by conditional
// writes. Nothing releases it when its holder dies, so it lapses once it has not been renewed for
// kTerm. A holder that was paused may therefore learn late that it has lost it. Thread-safe.
class Lease {
 public:
  static constexpr Millis kTerm{15'000};
  static constexpr Millis kRenewEvery{1000};

  // Null if another process holds the lease. Telling may take a renewal, or the rest of a term.
  // Throws InputError if the store ignores conditions.
  static std::unique_ptr<Lease> acquire(const Path& file);
  static bool is_held(const Path& file);

  ~Lease();
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  // Whether the file has been removed, or another process has taken it.
  bool is_lost() const { return lost_; }

 private:
  explicit Lease(Path file);
  bool write(const std::string& expected, bool releases);
  void renew(bool releases);
  void run();

  Path file_;
  std::string holder_;
  std::string version_;
  uint64_t writes_ = 0;
  std::atomic<bool> lost_{false};
  std::mutex mutex_;
  std::condition_variable changed_;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace oarlock
