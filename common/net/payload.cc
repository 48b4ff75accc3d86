#include "common/net/payload.h"

#include <algorithm>

#include "common/core/limits.h"

namespace oarlock {
namespace {

constexpr size_t kSmallestOwnFrame = size_t{1} << 16;

}  // namespace

size_t PayloadWriter::add(const Frame& array) {
  const size_t offset = size_;
  const size_t padded = round_up(array.size(), kAlignment);
  if (array.size() < kSmallestOwnFrame) {
    pack_.push_back(array);
  } else {
    close_pack();
    cut(array);
    pack_lead_ = padded - array.size();
  }
  size_ += padded;
  return offset;
}

void PayloadWriter::close_pack() {
  size_t size = pack_lead_;
  for (const Frame& array : pack_) size += round_up(array.size(), kAlignment);
  const auto packed = std::make_shared<Buffer<std::byte>>(size);
  std::byte* next = std::fill_n(packed->data(), pack_lead_, std::byte{0});
  for (const Frame& array : pack_) {
    next = std::copy(array.begin(), array.end(), next);
    next = std::fill_n(next, round_up(array.size(), kAlignment) - array.size(), std::byte{0});
  }
  cut(Frame(packed));
  pack_.clear();
  pack_lead_ = 0;
}

void PayloadWriter::cut(const Frame& bytes) {
  for (size_t done = 0; done < bytes.size(); done += limits::kFrameBytes) {
    frames_.push_back(bytes.slice(done, std::min(limits::kFrameBytes, bytes.size() - done)));
  }
}

void PayloadWriter::finish(std::vector<Frame>& frames) {
  close_pack();
  frames.insert(frames.end(), frames_.begin(), frames_.end());
}

Frame join_frames(std::span<const std::span<const std::byte>> frames,
                  Recycler<Buffer<std::byte>>& buffers) {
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
