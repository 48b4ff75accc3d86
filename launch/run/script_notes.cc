#include "launch/run/script_notes.h"

#include "common/core/limits.h"
#include "common/formats/checked_json.h"

namespace oarlock {
namespace {

// A session's data is whatever its script feeds, so this is all that its fingerprint says.
constexpr const char* kAllCalls = "all calls";

Path bar_path(const Path& run) { return script_folder(run) / "bar.txt"; }
Path refusal_path(const Path& run) { return script_folder(run) / "refusal.txt"; }
Path prior_path(const Path& run) { return script_folder(run) / "prior.json"; }

std::optional<std::string> read_note(const Path& path) {
  if (!path_exists(path)) return std::nullopt;
  return read_file(path, limits::kHeaderBytes);
}

}  // namespace

void bar_sessions(const Path& run, const std::string& reason) {
  write_file(bar_path(run), reason, Durability::kVisible);
}

std::optional<std::string> bar_to_sessions(const Path& run) { return read_note(bar_path(run)); }

void refuse_launch(const Path& run, const std::string& message) {
  write_file(refusal_path(run), message, Durability::kVisible);
  throw InputError("{}", message);
}

std::optional<std::string> launch_refusal(const Path& run) { return read_note(refusal_path(run)); }

void note_prior_steps(const Path& run, const PriorSteps& prior) {
  write_file(prior_path(run), Json(prior).dump(), Durability::kVisible);
}

void complete_from_scripts(const Path& run, const SavedPart& part, Manifest& manifest) {
  manifest.program = read_file(script_program_path(run), limits::kHeaderBytes);
  manifest.data_fingerprint = part.last ? kAllCalls : "";
  if (const auto prior = read_note(prior_path(run))) parse_json(*prior).get_to(manifest.prior);
}

bool ends_scripts(const Manifest& manifest) { return manifest.data_fingerprint == kAllCalls; }

// A shard numbers its last checkpoint one past its steps and commands.
bool repeats_start(const Setup& setup, const SavedPart& part) {
  return setup.lockstep() && setup.has_start && part.last && part.step == setup.first_step + 1 &&
         part.model_step == setup.first_step;
}

}  // namespace oarlock
