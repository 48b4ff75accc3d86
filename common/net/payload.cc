#include "common/net/payload.h"

#include <algorithm>
#include <utility>

namespace oarlock {
namespace {

constexpr size_t kSmallestOwnFrame = size_t{1} << 16;

// Copies small arrays into one frame, after `lead` bytes that pad the large array before them.
Frame pack(size_t lead, std::span<const Frame> arrays) {
  size_t size = lead;
  for (const Frame& array : arrays) size += round_up(array.size(), kAlignment);
  if (size == 0) return {};
  const auto packed = std::make_shared<Buffer<std::byte>>(size);
  copy_padded(arrays, std::fill_n(packed->data(), lead, std::byte{0}));
  return Frame(packed);
}

}  // namespace

size_t Payload::add(const Frame& array) {
  if (!array.empty()) arrays_.push_back(array);
  return std::exchange(size_, size_ + round_up(array.size(), kAlignment));
}

void Payload::cut(std::vector<Frame>& frames, size_t most) const {
  const auto append = [&](const Frame& bytes) {
    for (size_t done = 0; done < bytes.size(); done += most) {
      frames.push_back(bytes.slice(done, std::min(most, bytes.size() - done)));
    }
  };
  size_t lead = 0;
  auto small = arrays_.begin();
  for (auto array = arrays_.begin(); array != arrays_.end(); ++array) {
    if (array->size() < kSmallestOwnFrame) continue;
    append(pack(lead, {small, array}));
    append(*array);
    lead = round_up(array->size(), kAlignment) - array->size();
    small = array + 1;
  }
  append(pack(lead, {small, arrays_.end()}));
}

void copy_padded(std::span<const Frame> arrays, std::byte* to) {
  for (const Frame& array : arrays) {
    to = std::copy(array.begin(), array.end(), to);
    to = std::fill_n(to, round_up(array.size(), kAlignment) - array.size(), std::byte{0});
  }
}

Frame join_frames(std::span<const std::span<const std::byte>> frames,
                  ObjectPool<Buffer<std::byte>>& buffers) {
  size_t size = 0;
  for (const auto& frame : frames) size += frame.size();
  if (size == 0) return {};
  const std::shared_ptr<Buffer<std::byte>> joined = buffers.take();
  joined->clear();
  joined->resize(size);
  std::byte* next = joined->data();
  for (const auto& frame : frames) next = std::copy(frame.begin(), frame.end(), next);
  return Frame(joined);
}

}  // namespace oarlock
