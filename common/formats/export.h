#pragma once

#include "common/formats/checkpoint.h"

namespace oarlock {

// Writes the weights, without optimizer state, as one safetensors file. The bytes depend on the
// model alone, not on the layout that trained it. docs/checkpoints.md gives the names.
void export_safetensors(const Checkpoint& checkpoint, const ParameterSpecs& specs,
                        const Path& path);

}  // namespace oarlock
