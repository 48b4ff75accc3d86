#pragma once

// The answer to a heartbeat from a node that has its latest plan. A plan names every server, so
// sending one each time would cost the coordinator nodes times servers. A receipt travels as a plan
// of version 0, which no node follows, and sets the time until the node's next heartbeat.

#include <algorithm>
#include <optional>

#include "common/protocol/messages.h"

namespace oarlock {

// Between a node's heartbeats, while it has no news.
inline constexpr Millis kShortestBeat{50};
inline constexpr Millis kLongestBeat{500};

inline Plan receipt(Millis beat) { return {.beat = beat}; }

// Nothing, unless it is a receipt.
inline std::optional<Millis> beat_of(const Plan& plan) {
  if (plan.version != 0) return std::nullopt;
  return std::clamp(plan.beat, kShortestBeat, kLongestBeat);
}

}  // namespace oarlock
