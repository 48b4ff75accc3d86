#pragma once

// Payloads between processes of one host. The sender names a segment in its message; the receiver
// uses the bytes where they lie, and gives them back by letting go.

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
  uint64_t bytes = 0;  // 0: there is none.
};

// A payload's first array, if that lies in a segment already, and a copy of all the rest.
struct ShmRefs {
  ShmRef head;
  ShmRef rest;
};

// For one thread at a time, as is the ShmReader.
class ShmWriter {
 public:
  // A segment by which a peer can find out whether it could borrow from us.
  std::optional<SegmentName> sample();
  // Nothing, if `most` copies are out already or the system refuses another.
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
  std::vector<Entry> heads_;  // Kept open while a message that names them is on its way.
};

class ShmReader {
 public:
  static bool can_read(const SegmentName& sample);

  // Nothing, if the lender is gone or has given up on the segment. It may be let go on any thread.
  std::optional<Frame> read(const ShmRef& ref);

 private:
  std::map<uint64_t, std::shared_ptr<Segment>> segments_;  // Mapping one anew costs a copy's time.
  uint64_t reads_ = 0;
};

}  // namespace oarlock
