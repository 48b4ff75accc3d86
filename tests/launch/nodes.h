#pragma once

#include "common/protocol/messages.h"

namespace oarlock {

inline constexpr NodeId kServer0{Role::kServer, 0};
inline constexpr NodeId kServer1{Role::kServer, 1};
inline constexpr NodeId kWorker0{Role::kWorker, 0};
inline constexpr NodeId kWorker1{Role::kWorker, 1};
inline constexpr NodeId kWorker2{Role::kWorker, 2};

}  // namespace oarlock
