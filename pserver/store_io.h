#pragma once

// A store's part of a checkpoint.

#include "common/formats/checkpoint.h"
#include "pserver/store.h"

namespace oarlock {

// Writes the shard's file into the folder `checkpoint`, durably. Throws Error, and leaves no file,
// if a value is not finite: such a checkpoint must never replace a good one.
FileSum save_store(const Store& store, const Path& checkpoint);

// Fills a new store with its share of `checkpoint`, whatever layout wrote that.
// Without `with_state` it takes the weights alone, whichever optimizer trained them.
void restore_store(Store& store, const Checkpoint& checkpoint, bool with_state = true);

}  // namespace oarlock
