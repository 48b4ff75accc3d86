#include "launch/run/generations.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>

#include "common/core/error.h"

namespace oarlock {

Path generations_path(const Path& run) { return run / "generations"; }

uint64_t next_generation(const Path& run) {
  uint64_t next = 0;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(generations_path(run), absent)) {
    const std::string name = entry.path().filename();
    uint64_t number = 0;
    std::from_chars(name.data(), name.data() + name.size(), number);
    next = std::max(next, number + 1);
  }
  return next;
}

void claim_generation(const Path& run, uint64_t generation) {
  std::filesystem::create_directory(generations_path(run));
  const Path path = generations_path(run) / std::to_string(generation);
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0 && errno == EEXIST) {
    throw Error("another coordinator has taken over {}", run.string());
  }
  if (descriptor < 0) throw Error("cannot create {}: {}", path.string(), system_reason());
  close(descriptor);
}

bool is_claimed(const Path& run, uint64_t generation) {
  return path_exists(generations_path(run) / std::to_string(generation));
}

}  // namespace oarlock
