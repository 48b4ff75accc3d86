#pragma once

#include "worker/data/dataset.h"

namespace oarlock {

// Throws InputError if the cut between `training` and `held_out` follows their classes, as it does
// in a file that is sorted by label. With `warm`, the model starts out knowing every class.
void check_held_out_classes(const Dataset& training, const Dataset& held_out, LabelKind kind,
                            bool warm);

// For validation files that are to choose the best checkpoint. Throws InputError if they hold only
// one of the training rows' classes.
void check_validation_classes(const Dataset& training, const Dataset& valid, LabelKind kind);

}  // namespace oarlock
