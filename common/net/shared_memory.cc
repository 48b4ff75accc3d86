#include "common/net/shared_memory.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <functional>

namespace oarlock {
namespace {

// A segment that was last written this long ago is of a size that is no longer needed, or its
// message was lost, so the writer drops it. A reader that has it mapped keeps it.
constexpr std::chrono::seconds kStale{20};
constexpr uint64_t kReadsBetweenSweeps = 16;  // Times the number of mapped segments.

}  // namespace

std::optional<SegmentName> ShmWriter::sample() {
  if (!sample_) sample_ = Segment::create(0);
  return sample_ ? std::optional(sample_->name()) : std::nullopt;
}

Segment* ShmWriter::room_for(size_t bytes, size_t most) {
  const Clock::time_point now = Clock::now();
  Entry* best = nullptr;
  for (Entry& entry : copies_) {
    const size_t capacity = entry.segment->capacity();
    if (capacity < bytes || !entry.is_free()) continue;
    if (best == nullptr || capacity < best->segment->capacity()) best = &entry;
  }
  if (best == nullptr) {
    std::erase_if(copies_, [&](const Entry& entry) { return now - entry.written_at > kStale; });
    if (copies_.size() >= most) std::erase_if(copies_, std::mem_fn(&Entry::is_free));
    if (copies_.size() >= most) return nullptr;
    // Sizes vary from step to step, and pages that stay untouched cost nothing.
    std::shared_ptr<Segment> fresh = Segment::create(2 * bytes);
    if (!fresh) return nullptr;
    best = &copies_.emplace_back(Entry{std::move(fresh)});
  }
  best->written_at = now;
  return best->segment.get();
}

std::optional<ShmRefs> ShmWriter::write_shared(const Payload& payload, size_t most) {
  const Frame& first = payload.arrays()[0];
  const std::shared_ptr<Segment> own =
      first.size() % kAlignment == 0 ? Segment::behind(first.owner()) : nullptr;
  ShmRefs refs;
  if (own)
    refs.head = {own->name(), static_cast<uint64_t>(first.data() - own->data()), first.size()};
  if (const size_t bytes = payload.size() - refs.head.bytes; bytes > 0) {
    Segment* const room = room_for(bytes, most);
    if (room == nullptr) return std::nullopt;
    copy_padded(payload.arrays().subspan(own ? 1 : 0), room->data());
    ++room->refs();
    refs.rest = {room->name(), 0, bytes};
  }
  const Clock::time_point now = Clock::now();
  std::erase_if(heads_, [&](const Entry& entry) {
    return entry.segment == own || entry.is_free() || now - entry.written_at > kStale;
  });
  if (own) {
    ++own->refs();
    heads_.push_back({own, now});
  }
  return refs;
}

bool ShmReader::can_read(const SegmentName& sample) {
  // Processes with networks of their own are meant to be apart, as containers are.
  std::error_code absent;
  return std::filesystem::equivalent(fmt::format("/proc/{}/ns/net", sample.pid),
                                     "/proc/self/ns/net", absent) &&
         Segment::open(sample) != nullptr;
}

std::optional<Frame> ShmReader::read(const ShmRef& ref) {
  if (ref.bytes == 0) return Frame();
  const auto known = segments_.find(ref.segment.token);
  const bool is_new = known == segments_.end();
  const std::shared_ptr<Segment> segment = is_new ? Segment::open(ref.segment) : known->second;
  if (!segment || ref.offset > segment->capacity() || ref.offset % kAlignment != 0 ||
      ref.bytes > segment->capacity() - ref.offset) {
    return std::nullopt;
  }
  if (is_new) segments_.emplace(ref.segment.token, segment);
  if (is_new || ++reads_ % (kReadsBetweenSweeps * segments_.size()) == 0) {
    std::erase_if(segments_, [](const auto& each) { return !each.second->name().is_held(); });
  }
  // Reading the count also orders the writer's writes before our reads.
  if (segment->refs() == 0) return std::nullopt;
  // A script may fork, and the child must not release what its parent still reads.
  const std::shared_ptr<const void> owner(segment.get(), [segment, pid = getpid()](const void*) {
    if (getpid() == pid) --segment->refs();
  });
  return Frame(owner, {segment->data() + ref.offset, ref.bytes});
}

}  // namespace oarlock
