#pragma once

// Payloads between processes of one host. The sender names a segment in its message; the receiver
// uses the bytes where they lie, and releases them by dropping its last reference.

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "common/core/segment.h"
#include "common/net/payload.h"

namespace oarlock {

struct ShmRef {
  SegmentName segment;
  uint64_t offset = 0;
  uint64_t bytes = 0;  // 0 means that the reference is empty.
};

// Where a payload lies. `head` is its first array, if that was in a segment already. `rest` is a
// copy of all the other arrays.
struct ShmRefs {
  ShmRef head;
  ShmRef rest;
};

// The sending side of shared memory: puts payloads into segments, and reuses a segment once its
// readers have released it. A MessageFramer owns it, and calls it on its socket's thread.
class ShmWriter {
 public:
  // An empty test segment. A peer that can open it can read this process's other segments too.
  std::optional<SegmentName> sample();
  // Returns nothing if `most` segments of copied payloads are still being read, or if the system
  // refuses another. The caller must then send the payload through the socket.
  std::optional<ShmRefs> write_shared(const Payload& payload, size_t most);

 private:
  using Clock = std::chrono::steady_clock;
  struct Entry {
    bool is_free() const { return segment->refs() == 0; }

    std::shared_ptr<Segment> segment;
    Clock::time_point written_at;
  };

  Segment* room_for(size_t bytes, size_t most);

  std::shared_ptr<Segment> sample_;
  std::vector<Entry> copies_;
  // The segments of ShmRefs::head, kept open while a message that names them is on its way.
  std::vector<Entry> heads_;
};

// The receiving side of shared memory: maps the segments that messages name. A MessageFramer owns
// it, and calls it on its socket's thread.
class ShmReader {
 public:
  static bool can_read(const SegmentName& sample);

  // Returns nothing if the writer is gone or has dropped the segment. The frame may be released on
  // any thread.
  std::optional<Frame> read(const ShmRef& ref);

 private:
  // Cached by token, since mapping a segment anew takes as long as copying it.
  std::map<uint64_t, std::shared_ptr<Segment>> segments_;
  uint64_t reads_ = 0;
};

}  // namespace oarlock
