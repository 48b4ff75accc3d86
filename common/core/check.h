#pragma once

#include "common/core/error.h"

namespace oarlock {

[[noreturn, gnu::cold]] inline void fail_check(const char* condition, const char* function) {
  throw Error("internal error: `{}` does not hold in {}", condition, function);
}

}  // namespace oarlock

// States an invariant, which no input may break. It stays on in every build. A failure throws
// Error, so the job ends with a message, and the simulator names the seed.
#define OARLOCK_CHECK(...) ((__VA_ARGS__) ? void() : ::oarlock::fail_check(#__VA_ARGS__, __func__))
