#include "launch/run/status.h"

#include <nlohmann/json.hpp>

#include "common/core/error.h"
#include "common/core/limits.h"
#include "common/formats/checked_json.h"
#include "launch/run/run_lock.h"

namespace oarlock {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NodeStatus, role, rank, host, pid, endpoint, activity, rows,
                                   dropped_messages)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Status, state, message, step, steps, samples, loss,
                                                workers, servers, replicas, generation, resizes,
                                                settled, nodes)

NodeStatus node_status(const NodeId& node, const Heartbeat& heartbeat) {
  return {to_string(node.role),    node.rank,
          heartbeat.host,          heartbeat.pid,
          heartbeat.endpoint,      describe(heartbeat.progress),
          heartbeat.progress.rows, heartbeat.progress.dropped_messages};
}

Path status_path(const Path& run) { return run / "status.json"; }

std::string status_to_json(const Status& status) {
  return Json(status).dump(-1, ' ', false, Json::error_handler_t::replace);
}

void write_status(const Path& run, const Status& status) {
  write_file(status_path(run), status_to_json(status) + "\n", Durability::kVisible);
}

Status read_status(const Path& run) {
  const Path path = status_path(run);
  // Before and after, so that a job that starts or ends meanwhile is not taken for killed.
  const bool was_held = RunLock::is_held(run);
  if (!std::filesystem::exists(path)) {
    if (was_held) return {};
    throw InputError("{} is not a run folder", run.string());
  }
  try {
    auto status = parse_json(read_file(path, limits::kHeaderBytes)).get<Status>();
    const bool alive =
        status.state == "starting" || status.state == "running" || status.state == "stopping";
    const auto age = std::chrono::duration_cast<std::chrono::seconds>(
        std::filesystem::file_time_type::clock::now() - std::filesystem::last_write_time(path));
    if (alive && !was_held && !RunLock::is_held(run)) {
      status.state = "killed";
      for (NodeStatus& node : status.nodes) node.activity = "ended";
    } else if (alive && !status.nodes.empty() && age.count() >= 2) {
      status.message = fmt::format("the coordinator has not reported for {} s", age.count());
    }
    return status;
  } catch (const Json::exception& error) {
    throw InputError("{} is damaged: {}", path.string(), error.what());
  }
}

}  // namespace oarlock
