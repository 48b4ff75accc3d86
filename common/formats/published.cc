#include "common/formats/published.h"

#include <algorithm>

#include "common/core/storage/storage.h"
#include "common/formats/checked_json.h"

namespace oarlock {
namespace {

constexpr const char* kPublishedFormat = "oarlock-published";
constexpr int kPublishedVersion = 1;

uint64_t from_hex(const Json& json) { return std::stoull(json.get<std::string>(), nullptr, 16); }

}  // namespace

bool PublishedIndex::extends(const PublishedIndex& earlier) const {
  return !earlier.files.empty() && earlier.files.size() <= files.size() &&
         std::equal(earlier.files.begin(), earlier.files.end(), files.begin());
}

Path published_index_path(const Path& folder) { return folder / "published.json"; }

bool is_published_folder(const Path& path) {
  const Path index = published_index_path(path);
  return is_url(index) ? file_info(index).has_value() : path_exists(index);
}

PublishedIndex read_published_index(const Path& folder) {
  const Path path = published_index_path(folder);
  const std::string text = read_file(path, limits::kHeaderBytes);
  try {
    const Json json = parse_json(text);
    if (json.at("format") != kPublishedFormat) throw Error("it is not a published folder's index");
    require_version(path.string(), version_of(json), kPublishedVersion);
    PublishedIndex index{.run = from_hex(json.at("run")),
                         .serial = whole_number(json.at("serial")),
                         .time = json.at("time")};
    for (const Json& file : json.at("files")) {
      index.files.push_back({file.at("name"), whole_number(file.at("step")),
                             whole_number(file.at("bytes")), from_hex(file.at("checksum"))});
      if (index.files.back().name.find('/') != std::string::npos)
        throw Error("it names a file in another folder");
    }
    if (whole_number(json.at("step")) != index.step()) throw Error("its last file is missing");
    return index;
  } catch (const NewerFormat&) {
    throw;
  } catch (const std::exception& error) {
    throw InputError("{} is damaged: {}", path.string(), reason_of(error));
  }
}

std::string published_index_text(const PublishedIndex& index) {
  Json json = {{"format", kPublishedFormat},
               {"version", kPublishedVersion},
               {"run", fmt::format("{:016x}", index.run)},
               {"serial", index.serial},
               {"time", index.time},
               {"step", index.step()},
               {"files", Json::array()}};
  for (const auto& [name, step, bytes, checksum] : index.files) {
    json["files"].push_back({{"name", name},
                             {"step", step},
                             {"bytes", bytes},
                             {"checksum", fmt::format("{:016x}", checksum)}});
  }
  return json.dump() + "\n";
}

}  // namespace oarlock
