#include "launch/runtime/memory_limit.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>

#include "common/core/file.h"
#include "common/core/process.h"

namespace oarlock {
namespace {

// The least memory limit of any control group from this process's up to the root, in cgroup v1 or
// v2.
size_t group_limit() {
  size_t least = SIZE_MAX;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool unified = line.starts_with("0::");
    if (!unified && line.find(":memory:") == std::string::npos) continue;
    const Path root = unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    for (Path group = Path(line.substr(line.find(":/") + 1)).relative_path();;
         group = group.parent_path()) {
      std::ifstream file(root / group / (unified ? "memory.max" : "memory.limit_in_bytes"));
      if (size_t bytes = 0; file >> bytes) least = std::min(least, bytes);
      if (group.empty()) break;
    }
  }
  return least;
}

// What `ulimit -v` and `ulimit -d` still allow.
size_t process_room() {
  const MemoryUse used = memory_use();
  size_t room = SIZE_MAX;
  for (const auto& [resource, bytes] :
       {std::pair(RLIMIT_AS, used.mapped), std::pair(RLIMIT_DATA, used.data)}) {
    rlimit limit{};
    getrlimit(resource, &limit);
    room = std::min<size_t>(room, limit.rlim_cur - std::min<size_t>(limit.rlim_cur, bytes));
  }
  return room;
}

}  // namespace

size_t host_memory_limit() {
  const size_t page = sysconf(_SC_PAGESIZE);
  return std::min(page * sysconf(_SC_PHYS_PAGES), group_limit()) / 4 * 3;
}

size_t default_memory_limit(size_t servers) {
  // A save's thread takes address space of its own.
  return std::min(host_memory_limit() / servers, process_room() / 2);
}

}  // namespace oarlock
