#pragma once

// A store's part of a checkpoint.

#include <set>
#include <string>

#include "common/formats/checkpoint.h"
#include "pserver/store/snapshot.h"
#include "pserver/store/store.h"

namespace oarlock {

// About so many values are written or read between two polls.
inline constexpr size_t kFileChunkFloats = size_t{1} << 18;

// The store's blocks, with those of one parameter joined. Each is a tensor of its file.
std::vector<Block> dense_chunks(const Store& store);

// Writes the shard's file, durably, on any thread. Throws Error, and leaves no file, if a value is
// not finite: such a checkpoint must never replace a good one. It leaves none either if `poll`
// throws. However it ends, the snapshot is used up and holds training back no more. With a
// `base`, which is a full checkpoint, the file has only the rows that differ from that.
// `destination` is as in PutOptions.
FileSum save_snapshot(Snapshot& snapshot, const Path& file, const Poll& poll,
                      const Checkpoint* base = nullptr, const Path& destination = {});

// Durably writes the shard's file into the folder `checkpoint`, straight from a store that does not
// change meanwhile. Throws Error, and leaves no file, if a value is not finite.
FileSum save_store(const Store& store, const Path& checkpoint, const Poll& poll = {});

// Fills a new store with its share of `checkpoint`, whatever layout wrote that.
// Without `with_state` it takes the weights alone, whichever optimizer trained them. With it, the
// rates that a script had set are added to the store's.
void restore_store(Store& store, const Checkpoint& checkpoint, bool with_state = true,
                   const Poll& poll = {}, const std::set<std::string>& skipped = {});

// What a new run takes from another's checkpoint.
struct WarmStartSelection {
  std::set<std::string> names;  // The dense parameters and tables to take.
  bool dense_state = false;
  bool table_state = false;
  bool dates = false;
};
// Copies the selected parameters from `checkpoint`, where they must have the same shapes. A table
// brings its admission counts, if both the checkpoint and the store keep them.
void warm_start_store(Store& store, const Checkpoint& checkpoint, WarmStartSelection selection,
                      const Poll& poll);

// Fills a new store from the one file that a store of the same shard and shard count wrote. Throws
// InputError, naming the file, if it does not match `sum` or does not fit the store.
void restore_part(Store& store, const Path& file, const FileSum& sum, const Poll& poll = {});

}  // namespace oarlock
