#include "pserver/shard/gradient_buckets.h"

namespace oarlock {

void GradientBuckets::add(const NodeId& sender, const GradientBucket& bucket) {
  const size_t floats = store_.exchanged_floats();
  Held& held = held_[{sender, bucket.slice_range.first}];
  if (held.slice_range != bucket.slice_range) held = {bucket.slice_range, floats};
  if (bucket.first + bucket.values.size() != held.from) return;
  if (!held.values) held.values = buffers_.take();
  held.values->resize(floats);
  std::copy(bucket.values.begin(), bucket.values.end(), held.values->data() + bucket.first);
  held.from = bucket.first;
}

bool GradientBuckets::complete(const NodeId& sender, Push& push) {
  const size_t floats = store_.exchanged_floats();
  const auto found = held_.find({sender, push.slice_range.first});
  if (found == held_.end()) return push.dense.size() == floats;
  const Held& held = found->second;
  if (push.dense.size() < floats) {
    if (held.slice_range != push.slice_range || held.from > push.dense.size()) return false;
    std::copy(push.dense.begin(), push.dense.end(), held.values->data());
    push.dense = Array<float>(held.values);
  }
  held_.erase(found);
  return true;
}

}  // namespace oarlock
