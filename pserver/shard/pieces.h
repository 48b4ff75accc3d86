#pragma once

#include <map>
#include <memory>
#include <utility>

#include "pserver/store/store.h"

namespace oarlock {

// Holds the pieces that come ahead of one step's pushes. A piece that is lost or out of order costs
// only time: its push then does not count, and the worker's repeat of it is whole.
class Pieces {
 public:
  // `store` gives the size, and must outlive this object.
  explicit Pieces(const Store& store) : store_(store) {}

  // The piece must lie within the shard's floats.
  void add(const NodeId& sender, const Piece& piece);

  // Fills in what the push's dense array leaves out. Returns false if some of that has not come.
  bool complete(const NodeId& sender, Push& push);

  void clear() { held_.clear(); }

 private:
  struct Held {
    Range run;
    size_t from = 0;  // The values from here on have come.
    std::shared_ptr<Buffer<float>> values;
  };

  const Store& store_;
  std::map<std::pair<NodeId, size_t>, Held> held_;  // By sender and first slice.
  Recycler<Buffer<float>> buffers_;
};

}  // namespace oarlock
