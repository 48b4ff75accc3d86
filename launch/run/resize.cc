#include "launch/run/resize.h"

#include <nlohmann/json.hpp>

#include "common/core/error.h"
#include "common/core/limits.h"
#include "common/core/storage/storage.h"
#include "common/formats/checked_json.h"
#include "launch/run/setup.h"

namespace oarlock {

Status status_of_cluster(const Path& run) {
  Status status = read_status(run);
  if (status.state != "running") {
    throw InputError("the job in {} is not running: its state is {}", run.string(), status.state);
  }
  if (!read_setup(run).command.empty()) {
    throw InputError("the job in {} runs scripts, whose number is fixed", run.string());
  }
  if (status.nodes.at(0).endpoint.empty()) {
    throw InputError(
        "the job in {} runs in one process; stop it, and resume it with --workers and --servers",
        run.string());
  }
  return status;
}

Path resize_path(const Path& run) { return run / "scale.json"; }

void write_resize(const Path& run, const Resize& resize) {
  const Json json = {{"workers", resize.workers}, {"servers", resize.servers}};
  write_file(resize_path(run), json.dump() + "\n", Durability::kVisible);
}

std::optional<Resize> take_resize(const Path& run) {
  Path taken = resize_path(run);
  if (!file_info(taken)) return std::nullopt;
  // The file is renamed first, so that a request that comes meanwhile is not removed unread. An
  // object store might fail halfway, and a request is better taken twice than lost.
  if (!is_url(run)) move_file(resize_path(run), taken += ".taken");
  const std::string text = read_file(taken, limits::kJobFileBytes);
  try_briefly([&] { remove_file(taken); });
  try {
    const Json json = parse_json(text);
    return Resize{.workers = whole_number(json.at("workers")),
                  .servers = whole_number(json.at("servers"))};
  } catch (const std::exception&) {
    throw InputError("{} was not written by `oarlock scale`", resize_path(run).string());
  }
}

}  // namespace oarlock
