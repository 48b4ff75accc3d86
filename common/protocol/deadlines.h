#pragma once

#include "common/core/clock.h"

namespace oarlock {

// How long a job waits for its nodes. 0 means no deadline. docs/job-file.md explains each.
struct Deadlines {
  Millis start{0};      // The wait for a node's first heartbeat.
  Millis suspect{0};    // A node's silence, before others take over what they can of its work.
  Millis heartbeat{0};  // A node's silence, before it is ended and started again.
  Millis stall{0};      // The wait for the job to get further, while no worker computes.
  Millis nccl{0};       // The wait for an exchange between a worker's GPUs.
};

}  // namespace oarlock
