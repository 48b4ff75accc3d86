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
  // Whether that process still has it open.
  bool is_held() const;

  uint64_t token = 0;  // Random, so that no other process's file can pass for it.
  int32_t pid = 0;
  int32_t descriptor = 0;
};

class Segment {
 public:
  // Both are null if the system refuses. A new one is all zeros.
  static std::shared_ptr<Segment> create(size_t capacity);
  static std::shared_ptr<Segment> open(const SegmentName& name);
  // That of an Array from ShmFloats::share, or null.
  static std::shared_ptr<Segment> behind(const std::shared_ptr<const void>& owner);

  Segment(const SegmentName& name, int descriptor) : name_(name), descriptor_(descriptor) {}
  ~Segment();
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;

  const SegmentName& name() const { return name_; }
  size_t capacity() const { return size_ - kHeadBytes; }
  std::byte* data() const { return static_cast<std::byte*>(start_) + kHeadBytes; }
  // Of messages that name it and have not been let go. Until that is 0 it must not be written. A
  // message that is lost, or whose receiver dies, counts for ever.
  std::atomic<uint32_t>& refs() const { return *static_cast<std::atomic<uint32_t>*>(start_); }

 private:
  static constexpr size_t kHeadBytes = 4096;

  bool map();

  SegmentName name_;
  int descriptor_;
  void* start_ = nullptr;
  size_t size_ = 0;
};

// A model's dense values, at first 0. They may lie in a segment, and then reach the host's other
// processes without a copy.
class ShmFloats {
 public:
  ShmFloats() = default;
  ShmFloats(size_t size, bool in_shm);

  size_t size() const { return values_.size(); }
  float* data() const { return values_.data(); }
  // Whether another process may still be reading them.
  bool has_readers() const { return segment_ && segment_->refs() > 0; }
  // `owner` keeps this object alive.
  Array<float> share(std::shared_ptr<const void> owner) const;

 private:
  Buffer<float> own_;
  std::shared_ptr<Segment> segment_;
  std::span<float> values_;
};

}  // namespace oarlock
