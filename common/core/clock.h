#pragma once

#include <chrono>

namespace oarlock {

// Time since any fixed moment. State machines are told the time; they never read a clock.
using Millis = std::chrono::milliseconds;

inline Millis steady_now() {
  return std::chrono::duration_cast<Millis>(std::chrono::steady_clock::now().time_since_epoch());
}

inline double in_seconds(Millis time) { return static_cast<double>(time.count()) / 1000; }

}  // namespace oarlock
