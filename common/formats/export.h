#pragma once

#include "common/formats/bundle.h"
#include "common/formats/checkpoint.h"

namespace oarlock {

// Writes the weights, without optimizer state, as one safetensors file; with `notes`, as a bundle.
// The bytes depend on the model alone, not on the layout that trained it. docs/checkpoints.md gives
// the names.
void export_safetensors(const Checkpoint& checkpoint, const ParameterSpecs& specs, const Path& path,
                        const std::optional<BundleNotes>& notes = {});
void export_safetensors(const Bundle& bundle, const ParameterSpecs& specs, const Path& path,
                        const std::optional<BundleNotes>& notes = {});

}  // namespace oarlock
