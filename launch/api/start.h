#pragma once

// What a launched session's servers begin with: the run's checkpoint, the model that --init-from
// names, or the program's initial values.

#include <optional>

#include "common/formats/manifest.h"
#include "launch/run/setup.h"
#include "worker/graph/program.h"

namespace oarlock {

// Of the checkpoint that the run goes on from, if any. The launcher has set damaged ones aside.
std::optional<Manifest> newest_manifest(const Path& run);
// The same, but it throws InputError if a session of `program` cannot do what the launcher was
// asked to.
std::optional<Manifest> find_start(const Setup& setup, const Program& program);

// For worker 0, before the servers start. If the run has no checkpoint, and is to begin from
// another model, this makes one of it.
void prepare_start(const Setup& setup, const Program& program, const Poll& poll);

}  // namespace oarlock
