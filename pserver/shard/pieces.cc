#include "pserver/shard/pieces.h"

namespace oarlock {

void Pieces::add(const NodeId& sender, const Piece& piece) {
  const size_t floats = store_.exchanged_floats();
  Held& held = held_[{sender, piece.run.first}];
  if (held.run != piece.run) held = {piece.run, floats};
  if (piece.first + piece.values.size() != held.from) return;
  if (!held.values) held.values = buffers_.take();
  held.values->resize(floats);
  std::copy(piece.values.begin(), piece.values.end(), held.values->data() + piece.first);
  held.from = piece.first;
}

bool Pieces::complete(const NodeId& sender, Push& push) {
  const size_t floats = store_.exchanged_floats();
  const auto found = held_.find({sender, push.run.first});
  if (found == held_.end()) return push.dense.size() == floats;
  const Held& held = found->second;
  if (push.dense.size() < floats) {
    if (held.run != push.run || held.from > push.dense.size()) return false;
    std::copy(push.dense.begin(), push.dense.end(), held.values->data());
    push.dense = Array<float>(held.values);
  }
  held_.erase(found);
  return true;
}

}  // namespace oarlock
