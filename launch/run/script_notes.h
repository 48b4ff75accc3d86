#pragma once

// What `oarlock launch` and its scripts in lockstep tell each other through the scripts' folder.

#include <optional>
#include <string>

#include "common/formats/manifest.h"
#include "launch/run/setup.h"

namespace oarlock {

// The launcher cannot know whether a script will declare a job or make a session. So it leaves the
// reason why a session could not carry out its arguments, for the session to throw.
void bar_sessions(const Path& run, const std::string& reason);
std::optional<std::string> bar_to_sessions(const Path& run);

// Throws InputError with `message`, which the launcher repeats if the job then fails.
[[noreturn]] void refuse_launch(const Path& run, const std::string& message);
std::optional<std::string> launch_refusal(const Path& run);

// Records the step counts that the servers' model came with, for the manifests of its checkpoints
// from here on.
void note_prior_steps(const Path& run, const PriorSteps& prior);

// Adds what only the scripts know to the manifest of the checkpoint that has `part`.
void complete_from_scripts(const Path& run, const SavedPart& part, Manifest& manifest);
// Whether a checkpoint holds all that its scripts did. Any other was made right after a step.
bool ends_scripts(const Manifest& manifest);
// Whether `part` is the last of a job in lockstep that has done nothing to the model it began with.
bool repeats_start(const Setup& setup, const SavedPart& part);

}  // namespace oarlock
