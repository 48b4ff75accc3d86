#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cstdint>

namespace oarlock {

// Runs `body` once for each instruction set that is both compiled in and supported here, with
// run-time dispatch pinned to it. Otherwise only the best one would ever be tested.
template <typename Body>
void for_each_target(const Body& body) {
  struct Unpin {
    ~Unpin() { hwy::SetSupportedTargetsForTest(0); }
  } unpin;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    body();
  }
}

}  // namespace oarlock
