#pragma once

// What the system says about this process and its host.

#include <cstdint>
#include <string>

namespace oarlock {

std::string host_name();

// Drawn from the system's source of randomness, so that no other process gets the same id.
uint64_t random_id();

// This process's memory, in bytes.
struct MemoryUse {
  uint64_t mapped = 0;  // What `ulimit -v` counts.
  uint64_t resident = 0;
  uint64_t data = 0;  // What `ulimit -d` counts.
};
MemoryUse memory_use();

}  // namespace oarlock
