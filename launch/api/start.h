#pragma once

// What a launched session's servers begin with: the run's checkpoint, the model that --init-from
// names, or the program's initial values.

#include <optional>

#include "common/formats/manifest.h"
#include "launch/run/setup.h"
#include "launch/runtime/note_client.h"
#include "worker/graph/program.h"

namespace oarlock {

// The manifest of the checkpoint that the run goes on from, if any. The launcher has set damaged
// ones aside.
std::optional<Manifest> newest_manifest(const Path& run);
// Returns the run's newest_manifest, but throws InputError if a session of `program` cannot do what
// the launcher was asked to.
std::optional<Manifest> find_start(const Setup& setup, const Program& program);

// Worker 0 calls it before the servers start. If the run has no checkpoint, and is to begin from
// another model, this writes that model as the checkpoint of step 0.
void prepare_start(const Setup& setup, const Program& program, NoteClient& client,
                   const Poll& poll);

}  // namespace oarlock
