#pragma once

// Payloads between processes of one host. The sender copies one into a segment of memory and names
// that in its message; the receiver uses it where it lies, and gives it back by letting go.
//
// A segment is a memfd, which the receiver opens through /proc. So it has no name that could
// outlive the two, however they end, and only their user can reach it.

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "common/net/payload.h"

namespace oarlock {

struct SegmentName {
  uint64_t token = 0;  // Random, so that no other process's file can pass for it.
  int32_t pid = 0;
  int32_t descriptor = 0;
};

class Segment;

// For one thread at a time, as is the Borrower.
class Lender {
 public:
  // A segment by which a peer can find out whether it could borrow from us.
  std::optional<SegmentName> sample();

  // Nothing, if `most` segments are out already or the system refuses another. A payload that is
  // the same as the last is not copied again, until `forget_last`.
  std::optional<SegmentName> lend(const Payload& payload, size_t most);
  void forget_last() { last_ = {}; }

 private:
  using Clock = std::chrono::steady_clock;
  struct Entry {
    std::shared_ptr<Segment> segment;
    Clock::time_point lent;
  };

  std::shared_ptr<Segment> sample_;
  std::vector<Entry> entries_;
  std::pair<Payload, std::shared_ptr<Segment>> last_;
};

class Borrower {
 public:
  static bool can_borrow(const SegmentName& sample);

  // Nothing, if the lender is gone or has given up on the segment. It may be let go on any thread.
  std::optional<Frame> borrow(const SegmentName& name, size_t bytes);

 private:
  std::map<uint64_t, std::shared_ptr<Segment>> segments_;  // Mapping one anew costs a copy's time.
  uint64_t loans_ = 0;
};

}  // namespace oarlock
