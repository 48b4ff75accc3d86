#pragma once

// What the checkpoints of scripts in lockstep say of those scripts.

#include "common/formats/manifest.h"
#include "common/protocol/notes.h"
#include "launch/run/setup.h"

namespace oarlock {

// The text of notes::kPriorSteps.
std::string prior_steps_note(const PriorSteps& prior);

// Adds what only the scripts know to the manifest of the checkpoint that has `part`.
void complete_from_scripts(const NoteBoard& board, const SavedPart& part, Manifest& manifest);
// Whether a checkpoint holds all that its scripts did. Any other was made right after a step.
bool ends_scripts(const Manifest& manifest);
// Whether `part` is the last of a job in lockstep that has done nothing to the model it began with.
bool repeats_start(const Setup& setup, const SavedPart& part);

}  // namespace oarlock
