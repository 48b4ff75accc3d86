#pragma once

#include <atomic>
#include <future>
#include <optional>

#include "common/core/storage/storage.h"

namespace oarlock {

// Looks at a folder again and again, for a thread that must not wait for an object store. For one
// thread at a time.
template <typename Sight>
class Lookout {
 public:
  static constexpr Millis kRemotePeriod{1000};

  // For a folder in an object store, `look` runs on a thread of its own.
  Lookout(const Path& folder, std::function<Sight()> look)
      : is_remote_(is_url(folder)), look_(std::move(look)) {}
  ~Lookout() { closing_ = true; }
  Lookout(const Lookout&) = delete;
  Lookout& operator=(const Lookout&) = delete;

  // Looks at a local folder now. Otherwise it returns the result of a look that has ended since the
  // last call, if the store has answered. Throws what `look` throws.
  std::optional<Sight> take() {
    if (!is_remote_) return look_();
    std::optional<Sight> sight;
    if (pending_.valid() && pending_.wait_for(Millis(0)) == std::future_status::ready)
      sight = pending_.get();
    if (pending_.valid() || steady_now() < due_) return sight;
    due_ = steady_now() + kRemotePeriod;
    pending_ = std::async(std::launch::async, [this] { return look_briefly(); });
    return sight;
  }

 private:
  std::optional<Sight> look_briefly() const {
    const StorageWait wait(StorageWait::kBrief, [this] {
      if (closing_) throw StoreUnreachable("it was cancelled");
    });
    try {
      return look_();
    } catch (const StoreUnreachable&) {
      return std::nullopt;
    }
  }

  bool is_remote_;
  std::function<Sight()> look_;
  Millis due_{0};
  std::atomic<bool> closing_{false};
  std::future<std::optional<Sight>> pending_;  // Last, since its destructor waits for the look.
};

}  // namespace oarlock
