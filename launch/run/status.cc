#include "launch/run/status.h"

#include <nlohmann/json.hpp>

#include "common/core/error.h"
#include "common/core/storage/storage.h"
#include "common/formats/run_file.h"
#include "common/formats/run_lock.h"

namespace oarlock {
namespace {

// Calls visit(name, member) for the members of a NodeStatus that JSON holds as they are.
void for_each_node_member(auto& node, const auto& visit) {
  visit("role", node.role);
  visit("rank", node.rank);
  visit("host", node.host);
  visit("pid", node.pid);
  visit("endpoint", node.endpoint);
  visit("activity", node.activity);
  visit("rows", node.rows);
  visit("dropped_messages", node.dropped_messages);
  visit("parameter_bytes", node.parameter_bytes);
  visit("memory_bytes", node.memory_bytes);
  visit("samples", node.samples);
  visit("sent_bytes", node.sent_bytes);
  visit("received_bytes", node.received_bytes);
  visit("samples_per_second", node.samples_per_second);
  visit("sent_bytes_per_second", node.sent_bytes_per_second);
  visit("received_bytes_per_second", node.received_bytes_per_second);
  visit("step_seconds", node.step_seconds);
}

// The same for those that stored runs may lack.
void for_each_later_node_member(auto& node, const auto& visit) {
  visit("gpu_rows", node.gpu_rows);
  visit("spilled_rows", node.spilled_rows);
  visit("disk_bytes", node.disk_bytes);
  visit("movable_bytes", node.movable_bytes);
  visit("miss_rate", node.miss_rate);
}

// Calls visit(name, member) for the members of a Status that JSON holds as they are.
void for_each_job_member(auto& status, const auto& visit) {
  visit("state", status.state);
  visit("message", status.message);
  visit("step", status.step);
  visit("steps", status.steps);
  visit("samples", status.samples);
  visit("loss", status.loss);
  visit("workers", status.workers);
  visit("servers", status.servers);
  visit("replicas", status.replicas);
  visit("generation", status.generation);
  visit("resizes", status.resizes);
  visit("settled", status.settled);
  visit("samples_per_second", status.samples_per_second);
  visit("straggler_reason", status.straggler_reason);
  visit("nodes", status.nodes);
}

auto member_reader(const Json& json) {
  return [&json](const char* name, auto& member) { json.at(name).get_to(member); };
}

auto member_writer(Json& json) {
  return [&json](const char* name, const auto& member) { json[name] = member; };
}

}  // namespace

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TableStatus, name, dim, rows, bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StreamStatus, files, rows, available, unsettled, set_aside,
                                   last_set_aside)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PublishStatus, folder, step, time, deltas, last_bytes, freshness,
                                   held_back)

void to_json(Json& json, const NodeStatus& node) {
  for_each_node_member(node, member_writer(json));
  for_each_later_node_member(node, member_writer(json));
  for (size_t i = 0; i < kPhaseNames.size(); ++i) {
    json["seconds"][kPhaseNames[i]] = node.seconds[i];
    json["time"][kPhaseNames[i]] = node.time[i];
  }
}

void from_json(const Json& json, NodeStatus& node) {
  for_each_node_member(node, member_reader(json));
  for_each_later_node_member(
      node, [&](const char* name, auto& member) { member = json.value(name, member); });
  for (size_t i = 0; i < kPhaseNames.size(); ++i) {
    node.seconds[i] = json.at("seconds").at(kPhaseNames[i]);
    node.time[i] = json.at("time").at(kPhaseNames[i]);
  }
}

void to_json(Json& json, const Status& status) {
  for_each_job_member(status, member_writer(json));
  json["straggler"] = status.straggler.empty() ? Json() : Json(status.straggler);
  json["tables"] = status.tables;
  if (status.stream) json.update({{"stream", *status.stream}, {"recent", status.recent}});
  if (status.published) json["published"] = *status.published;
}

void from_json(const Json& json, Status& status) {
  for_each_job_member(status, member_reader(json));
  if (const Json& name = json.at("straggler"); !name.is_null()) status.straggler = name;
  // Stored runs may lack the rest.
  status.tables = json.value("tables", status.tables);
  status.recent = json.value("recent", status.recent);
  if (json.contains("stream")) status.stream = json["stream"].get<StreamStatus>();
  if (json.contains("published")) status.published = json["published"].get<PublishStatus>();
}

NodeId NodeStatus::id() const {
  if (role == to_string(Role::kWorker)) return {Role::kWorker, rank};
  return {role == to_string(Role::kServer) ? Role::kServer : Role::kCoordinator, rank};
}

void NodeStatus::show(const Usage& usage) {
  memory_bytes = usage.resident_bytes;
  samples = usage.samples;
  sent_bytes = usage.sent_bytes;
  received_bytes = usage.received_bytes;
  seconds = usage.seconds;
}

uint64_t Status::rows() const {
  std::map<size_t, uint64_t> shards;  // A replica that is being resynced has fewer.
  for (const NodeStatus& node : nodes) {
    uint64_t& most = shards[node.rank / replicas];
    most = std::max(most, node.rows);
  }
  uint64_t sum = 0;
  for (const auto& [shard, rows] : shards) sum += rows;
  return sum;
}

NodeStatus node_status(const NodeId& node, const Heartbeat& heartbeat) {
  const Progress& progress = heartbeat.progress;
  return {.role = to_string(node.role),
          .rank = node.rank,
          .host = heartbeat.host,
          .pid = heartbeat.pid,
          .endpoint = heartbeat.endpoint,
          .activity = describe(progress),
          .rows = progress.server.rows,
          .gpu_rows = progress.server.table_place == TablePlace::kGpu ? progress.server.rows : 0,
          .spilled_rows = progress.server.spill.rows,
          .disk_bytes = progress.server.spill.disk_bytes,
          .movable_bytes = progress.server.spill.movable_bytes,
          .miss_rate = progress.server.spill.miss_rate,
          .dropped_messages = progress.server.dropped_messages,
          .parameter_bytes = progress.server.bytes};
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
  // The lock is checked before and after the read, so that a job that starts or ends meanwhile is
  // not taken for killed.
  const bool was_held = RunLock::is_held(run);
  const std::optional<FileInfo> file = file_info(path);
  if (!file) {
    if (was_held) return {};
    throw InputError("{} is not a run folder", run.string());
  }
  Status status;
  read_json_file(path, [&](const Json& json) { json.get_to(status); });
  if (status.replicas == 0) throw InputError("{} is damaged: it has 0 replicas", path.string());
  const bool alive =
      status.state == "starting" || status.state == "running" || status.state == "stopping";
  const auto age = std::chrono::duration_cast<std::chrono::seconds>(file->age);
  if (alive && !was_held && !RunLock::is_held(run)) {
    status.state = "killed";
    for (NodeStatus& node : status.nodes) node.activity = "ended";
  } else if (alive && !status.nodes.empty() && age.count() >= (is_url(run) ? 10 : 2)) {
    status.message = fmt::format("the coordinator has not reported for {} s", age.count());
  }
  return status;
}

}  // namespace oarlock
