#pragma once

#include "common/core/clock.h"

namespace oarlock {

// 0 means no deadline. docs/job-file.md explains each.
struct Deadlines {
  Millis start{0};      // For a node's first heartbeat.
  Millis suspect{0};    // Of silence, before others take over what they can.
  Millis heartbeat{0};  // Of silence, before a node is ended and started again.
  Millis stall{0};      // For the job to get further, while no worker computes.
  Millis nccl{0};       // For an exchange between a worker's GPUs.
};

}  // namespace oarlock
