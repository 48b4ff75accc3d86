#include "launch/run/contact.h"

#include <nlohmann/json.hpp>

#include "common/core/limits.h"
#include "common/formats/checked_json.h"

namespace oarlock {
namespace {

constexpr int kContactVersion = 1;

}  // namespace

Path contact_path(const Path& run) { return run / "coordinator.json"; }
Path key_path(const Path& run) { return run / "key"; }

void write_contact(const Contact& contact) {
  Json json = {{"version", kContactVersion},
               {"job_id", contact.job_id},
               {"build", contact.build},
               {"run", contact.run.string()},
               {"hosts", contact.hosts},
               {"port", contact.port},
               {"any_host", contact.any_host},
               {"key_file", contact.key_file.string()},
               {"encrypt", contact.encrypt},
               {"workers", contact.workers},
               {"servers", contact.servers},
               {"job", Json::parse(settings_to_json(contact.job))},
               {"command", contact.command},
               {"host_name", contact.host_name},
               {"instructions", contact.instructions}};
  if (contact.end) json["end"] = {{"status", contact.end->status}, {"reason", contact.end->reason}};
  write_file(contact_path(contact.run),
             json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n",
             Durability::kSurvivesPowerLoss);
}

std::optional<Contact> read_contact(const Path& run) {
  const Path path = contact_path(run);
  // Opening the folder makes NFS forget that the file was absent.
  std::error_code absent;
  const std::filesystem::directory_iterator listing(run, absent);
  if (!is_there(path)) return std::nullopt;
  try {
    const Json json = parse_json(read_file(path, limits::kHeaderBytes));
    require_version(path.string(), version_of(json), kContactVersion);
    Contact contact{json.at("job_id"),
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
                    json.at("instructions")};
    if (json.contains("end"))
      contact.end = JobEnd{json["end"].at("status"), json["end"].at("reason")};
    return contact;
  } catch (const Json::exception& error) {
    throw InputError("{} is damaged: {}", path.string(), reason_of(error));
  }
}

}  // namespace oarlock
