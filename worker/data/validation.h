#pragma once

#include "worker/data/dataset.h"

namespace oarlock {

// Throws InputError if the cut between `training` and `held_out` follows their classes, as it does
// in a file that is sorted by label. With `warm`, the model starts out knowing every class.
void check_held_out_classes(const Dataset& training, const Dataset& held_out, LabelKind kind,
                            bool warm);

}  // namespace oarlock
