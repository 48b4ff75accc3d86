#include "common/core/process.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <fstream>
#include <random>

namespace oarlock {

std::string host_name() {
  utsname names{};
  uname(&names);
  return names.nodename;
}

uint64_t random_id() {
  std::random_device random;
  return uint64_t{random()} << 32 | random();
}

MemoryUse memory_use() {
  MemoryUse pages;
  uint64_t other = 0;
  std::ifstream("/proc/self/statm") >> pages.mapped >> pages.resident >> other >> other >> other >>
      pages.data;
  const uint64_t page = sysconf(_SC_PAGESIZE);
  return {pages.mapped * page, pages.resident * page, pages.data * page};
}

}  // namespace oarlock
