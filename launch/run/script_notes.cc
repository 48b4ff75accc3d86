#include "launch/run/script_notes.h"

#include "common/formats/checked_json.h"

namespace oarlock {
namespace {

// A session's data is whatever its script feeds, so this is all that its fingerprint says.
constexpr const char* kAllCalls = "all calls";

}  // namespace

std::string prior_steps_note(const PriorSteps& prior) { return Json(prior).dump(); }

void complete_from_scripts(const NoteBoard& board, const SavedPart& part, Manifest& manifest) {
  manifest.program = board.read(notes::kProgram).value();
  manifest.data_fingerprint = part.last ? kAllCalls : "";
  if (const auto prior = board.read(notes::kPriorSteps)) parse_json(*prior).get_to(manifest.prior);
}

bool ends_scripts(const Manifest& manifest) { return manifest.data_fingerprint == kAllCalls; }

// A shard numbers its last checkpoint one past its steps and commands.
bool repeats_start(const Setup& setup, const SavedPart& part) {
  return setup.lockstep() && setup.has_start && part.last && part.step == setup.first_step + 1 &&
         part.model_step == setup.first_step;
}

}  // namespace oarlock
