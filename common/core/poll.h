#pragma once

#include <functional>

namespace oarlock {

// Long work calls a Poll often, as for every few megabytes that it reads, unless the Poll is empty.
// The Poll may throw to cancel the work.
using Poll = std::function<void()>;

}  // namespace oarlock
