#include "common/formats/run_file.h"

#include "common/core/limits.h"
#include "common/formats/checked_json.h"

namespace oarlock {

Path setup_path(const Path& run) { return run / "run.json"; }

void read_run_file(const Path& file, const std::function<void(const Json&)>& read) {
  try {
    const Json json = parse_json(read_file(file, limits::kHeaderBytes));
    require_version(file.string(), json.at("version"), kRunFileVersion);
    read(json);
  } catch (const Json::exception& error) {
    throw InputError("{} is damaged: {}", file.string(), reason_of(error));
  }
}

}  // namespace oarlock
