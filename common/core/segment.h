#pragma once

// Memory that other processes of the host can map. A segment is a memfd, which they open through
// /proc. So it has no name that could outlive them, however they end, and only their user can
// reach it.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "common/core/buffer.h"
#include "common/core/shared.h"

namespace oarlock {

struct SegmentName {
  // Whether process `pid` still has the segment open as `descriptor`.
  bool is_held() const;

  uint64_t token = 0;  // Random, so that no other process's file can pass for it.
  int32_t pid = 0;
  int32_t descriptor = 0;
};

// One process's mapping of a shared-memory segment. Its writer, its readers and the arrays that
// point into it share ownership. Any thread may use it; `refs` says when the bytes may be written.
class Segment {
 public:
  // `create` and `open` return null if the system refuses. A new segment is all zeros.
  static std::shared_ptr<Segment> create(size_t capacity);
  static std::shared_ptr<Segment> open(const SegmentName& name);
  // The segment that an Array from ShmFloats::share lies in, given the Array's owner. Null for any
  // other owner.
  static std::shared_ptr<Segment> behind(const std::shared_ptr<const void>& owner);

  Segment(const SegmentName& name, int descriptor) : name_(name), descriptor_(descriptor) {}
  ~Segment();
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;

  const SegmentName& name() const { return name_; }
  size_t capacity() const { return size_ - kHeadBytes; }
  std::byte* data() const { return static_cast<std::byte*>(start_) + kHeadBytes; }
  // Counts, across processes, the messages that refer to the segment and have not been released.
  // The segment must not be written until the count is 0. A message that is lost, or whose receiver
  // dies, counts for ever.
  std::atomic<uint32_t>& refs() const { return *static_cast<std::atomic<uint32_t>*>(start_); }

 private:
  static constexpr size_t kHeadBytes = 4096;

  bool map();

  SegmentName name_;
  int descriptor_;
  void* start_ = nullptr;
  size_t size_ = 0;
};

// A flat array of dense weights or gradients, at first 0. It may lie in a segment, and then reaches
// the host's other processes without a copy. A Store owns one for its weights, and a worker one for
// each gradient.
class ShmFloats {
 public:
  ShmFloats() = default;
  ShmFloats(size_t size, bool in_shm);

  size_t size() const { return values_.size(); }
  float* data() const { return values_.data(); }
  // Whether another process may still be reading the values.
  bool has_readers() const { return segment_ && segment_->refs() > 0; }
  // The values as an Array for a message. `owner` must keep this object alive.
  Array<float> share(std::shared_ptr<const void> owner) const;

 private:
  Buffer<float> own_;
  std::shared_ptr<Segment> segment_;
  std::span<float> values_;
};

}  // namespace oarlock
