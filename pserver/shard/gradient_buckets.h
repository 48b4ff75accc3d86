#pragma once

#include <map>
#include <memory>
#include <utility>

#include "pserver/store/store.h"

namespace oarlock {

// Holds the buckets that come ahead of one step's pushes. A bucket that is lost or out of order
// costs only time: its push then does not count, and the worker's repeat of it is whole. A Shard
// owns it, and calls it on the server's working thread.
class GradientBuckets {
 public:
  // `store` gives the size, and must outlive this object.
  explicit GradientBuckets(const Store& store) : store_(store) {}

  // The bucket must lie within the shard's floats.
  void add(const NodeId& sender, const GradientBucket& bucket);

  // Fills in what the push's dense array leaves out. Returns false if some of that has not come.
  bool complete(const NodeId& sender, Push& push);

  void clear() { held_.clear(); }

 private:
  struct Held {
    SliceRange slice_range;
    size_t from = 0;  // The values from here on have come.
    std::shared_ptr<Buffer<float>> values;
  };

  const Store& store_;
  std::map<std::pair<NodeId, size_t>, Held> held_;  // By sender and first slice.
  ObjectPool<Buffer<float>> buffers_;
};

}  // namespace oarlock
