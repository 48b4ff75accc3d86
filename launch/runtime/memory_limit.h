#pragma once

#include <cstddef>

namespace oarlock {

// What the parameters of all servers on this host may take, going by its memory and by the limit on
// this process's control group.
size_t host_memory_limit();

// What a server's parameters may take when `servers` share this host, going by its memory and by
// the limits on this process and its control group. It leaves room for a snapshot, and for
// messages.
size_t default_memory_limit(size_t servers);

}  // namespace oarlock
