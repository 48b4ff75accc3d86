#include "launch/run/generations.h"

#include <algorithm>
#include <charconv>

#include "common/core/error.h"
#include "common/core/storage/storage.h"

namespace oarlock {

Path generations_path(const Path& run) { return run / "generations"; }

uint64_t next_generation(const Path& run) {
  uint64_t next = 0;
  for (const FolderEntry& entry : list_folder(generations_path(run))) {
    const std::string& name = entry.name;
    uint64_t number = 0;
    std::from_chars(name.data(), name.data() + name.size(), number);
    next = std::max(next, number + 1);
  }
  return next;
}

void claim_generation(const Path& run, uint64_t generation) {
  // Not with its parents: a run folder that has been removed must stay so.
  if (!is_url(run)) std::filesystem::create_directory(generations_path(run));
  if (!create_if_absent(generations_path(run) / std::to_string(generation), ""))
    throw Error("another coordinator has taken over {}", run.string());
}

bool is_claimed(const Path& run, uint64_t generation) {
  return file_info(generations_path(run) / std::to_string(generation)).has_value();
}

}  // namespace oarlock
