#include "common/formats/manifest.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "common/core/error.h"
#include "common/core/ids.h"
#include "common/core/limits.h"
#include "common/core/storage/storage.h"
#include "common/formats/checked_json.h"

namespace oarlock {
namespace {

constexpr const char* kCheckpointFormat = "oarlock-checkpoint";
constexpr int kCheckpointVersion = 2;

// The manifest's first member is a checksum of every byte after it. It covers the bytes, not the
// parsed values, so it does not depend on how a JSON library prints numbers.
std::string opening(std::string_view rest) {
  return fmt::format("{{\n  \"checksum\": \"{:016x}\",", hash_text(rest));
}

Manifest parse(const Json& json) {
  Manifest manifest{.step = whole_number(json.at("step")),
                    .samples = whole_number(json.at("samples")),
                    .data_fingerprint = json.at("data_fingerprint"),
                    .job = json.at("job").dump(),
                    .program = json.at("program").dump(),
                    .schema = json.at("schema").dump(),
                    .prior = json.value("prior_steps", PriorSteps()),
                    .loss_sum = json.value("loss_sum", 0.0),
                    .loss_count = json.value("loss_count", 0.0),
                    .coarse_order = json.value("coarse_order", true)};
  for (const Json& part : json.at("parts")) {
    if (part.contains("base")) manifest.bases[manifest.parts.size()] = whole_number(part["base"]);
    manifest.parts.push_back({whole_number(part.at("bytes")),
                              std::stoull(part.at("checksum").get<std::string>(), nullptr, 16)});
  }
  if (manifest.parts.empty() || manifest.parts.size() > limits::kServers) {
    throw Error("it lists {} parts", manifest.parts.size());
  }
  return manifest;
}

}  // namespace

FileSum sum_of(const MappedFile& file, const Poll& poll) {
  constexpr size_t kChunk = size_t{1} << 22;
  const std::span<const std::byte> bytes = file.bytes();
  const StorageWait wait(poll);
  file.fetch(0, bytes.size());
  XXH3_state_t state;
  XXH3_64bits_reset(&state);
  for (size_t done = 0; done < bytes.size(); done += kChunk) {
    if (poll) poll();
    XXH3_64bits_update(&state, bytes.data() + done, std::min(kChunk, bytes.size() - done));
    file.forget(done, kChunk);
  }
  return {bytes.size(), XXH3_64bits_digest(&state)};
}

FileSum sum_of(const FileReader& file, const Poll& poll) {
  std::vector<char> chunk(size_t{1} << 20);
  XXH3_state_t state;
  XXH3_64bits_reset(&state);
  for (uint64_t done = 0; done < file.size(); done += chunk.size()) {
    if (poll) poll();
    const size_t size = std::min(chunk.size(), file.size() - done);
    file.read_at(done, chunk.data(), size);
    XXH3_64bits_update(&state, chunk.data(), size);
  }
  return {file.size(), XXH3_64bits_digest(&state)};
}

void to_json(Json& json, const PriorSteps& prior) { json = {prior.all, prior.dense, prior.tables}; }

void from_json(const Json& json, PriorSteps& prior) {
  prior = {whole_number(json.at(0)), whole_number(json.at(1)), whole_number(json.at(2))};
}

Path manifest_path(const Path& checkpoint) { return checkpoint / "manifest.json"; }

Path part_path(const Path& checkpoint, size_t shard) {
  return checkpoint / fmt::format("shard-{}.safetensors", shard);
}

void write_manifest(const Path& checkpoint, const Manifest& manifest) {
  Json json = {{"format", kCheckpointFormat},
               {"version", kCheckpointVersion},
               {"step", manifest.step},
               {"samples", manifest.samples},
               {"data_fingerprint", manifest.data_fingerprint},
               {"job", Json::parse(manifest.job)},
               {"program", Json::parse(manifest.program)},
               {"schema", Json::parse(manifest.schema)},
               {"prior_steps", manifest.prior},
               {"loss_sum", manifest.loss_sum},
               {"loss_count", manifest.loss_count},
               {"coarse_order", manifest.coarse_order}};
  for (const FileSum& part : manifest.parts) {
    json["parts"].push_back(
        {{"bytes", part.bytes}, {"checksum", fmt::format("{:016x}", part.checksum)}});
  }
  for (const auto& [shard, step] : manifest.bases) json["parts"][shard]["base"] = step;
  const std::string rest = json.dump().substr(1) + "\n";
  if (opening(rest).size() + rest.size() > limits::kHeaderBytes) {
    throw InputError("the manifest would pass the limit of {} bytes", limits::kHeaderBytes);
  }
  const std::string text = opening(rest) + rest;
  require_readable_json(text, manifest_path(checkpoint).string());
  const Path path = manifest_path(checkpoint);
  if (!is_url(path)) return write_file(path, text, Durability::kSurvivesPowerLoss);
  if (!create_if_absent(path, text))
    throw Error("cannot write {}: another process has", path.string());
}

Manifest read_manifest(const Path& checkpoint) {
  const Path path = manifest_path(checkpoint);
  const std::string text = read_file(path, limits::kHeaderBytes);
  const size_t lead = std::min(opening("").size(), text.size());
  if (text.substr(0, lead) != opening(std::string_view(text).substr(lead))) {
    throw InputError("{} is damaged: its checksum does not match", path.string());
  }
  try {
    const Json json = parse_json(text);
    if (json.at("format") != kCheckpointFormat) throw Error("it is not a checkpoint's manifest");
    require_version(path.string(), version_of(json), kCheckpointVersion);
    return parse(json);
  } catch (const NewerFormat&) {
    throw;
  } catch (const std::exception& error) {
    throw InputError("{} is damaged: {}", path.string(), reason_of(error));
  }
}

}  // namespace oarlock
