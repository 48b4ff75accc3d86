#pragma once

#include <cstddef>

namespace oarlock {

// What a server's parameters may take when `servers` share this host, going by its memory and by
// the limits on this process and its control group. It leaves room for a snapshot, and for
// messages.
size_t default_memory_limit(size_t servers);

}  // namespace oarlock
