#include "launch/run/coordinator_info.h"

#include <nlohmann/json.hpp>

#include "common/core/read_only_file.h"
#include "common/core/storage/storage.h"
#include "common/formats/checked_json.h"
#include "common/formats/run_file.h"

namespace oarlock {
namespace {

constexpr int kCoordinatorInfoVersion = 1;

}  // namespace

Path coordinator_info_path(const Path& run) { return run / "coordinator.json"; }
Path key_path(const Path& run) { return run / "key"; }

void write_coordinator_info(const CoordinatorInfo& info) {
  Json json = {{"version", kCoordinatorInfoVersion},
               {"job_id", info.job_id},
               {"build", info.build},
               {"run", info.run.string()},
               {"hosts", info.hosts},
               {"port", info.port},
               {"any_host", info.any_host},
               {"key_file", info.key_file.string()},
               {"encrypt", info.encrypt},
               {"workers", info.workers},
               {"servers", info.servers},
               {"job", Json::parse(settings_to_json(info.job))},
               {"command", info.command},
               {"host_name", info.host_name},
               {"instructions", info.instructions},
               {"colocate", info.colocate}};
  if (info.end) json["end"] = {{"status", info.end->status}, {"reason", info.end->reason}};
  write_file(coordinator_info_path(info.run),
             json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n",
             Durability::kSurvivesPowerLoss);
}

std::optional<CoordinatorInfo> read_coordinator_info(const Path& run) {
  const Path path = coordinator_info_path(run);
  // Opening the folder makes NFS forget that the file was absent.
  if (!is_url(run)) const ReadOnlyFile folder(run);
  if (!file_info(path)) return std::nullopt;
  CoordinatorInfo info;
  read_json_file(path, [&](const Json& json) {
    require_version(path.string(), version_of(json), kCoordinatorInfoVersion);
    info = {json.at("job_id"),
            json.at("build"),
            json.at("run").get<std::string>(),
            json.at("hosts"),
            json.at("port"),
            json.at("any_host"),
            json.at("key_file").get<std::string>(),
            json.at("encrypt"),
            json.at("workers"),
            json.at("servers"),
            settings_from_json(json.at("job").dump()),
            json.at("command"),
            json.at("host_name"),
            json.at("instructions"),
            json.value("colocate", false)};
    if (json.contains("end")) info.end = JobEnd{json["end"].at("status"), json["end"].at("reason")};
  });
  return info;
}

}  // namespace oarlock
