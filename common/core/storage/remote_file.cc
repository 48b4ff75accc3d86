#include "common/core/storage/remote_file.h"

#include <algorithm>

namespace oarlock {
namespace {

// A look at a file's start fetches little. The window then grows for as long as reads are in order.
constexpr size_t kFirstWindowBytes = size_t{1} << 18;
constexpr size_t kLargestWindowBytes = size_t{1} << 24;

}  // namespace

RemoteFile::RemoteFile(Path path) : path_(std::move(path)) {
  const std::optional<Storage::Head> head = storage_of(path_).head(path_, kFirstWindowBytes);
  if (!head) throw InputError("cannot read {}: there is no such file", path_.string());
  info_ = head->info;
  window_.bytes.append(head->text);
}

RemoteFile::Window RemoteFile::fetch(uint64_t first, size_t size) const {
  Window window{first, Buffer<char>(std::min(size, info_.bytes - first))};
  const Range range{first, window.end()};
  storage_of(path_).read(path_, info_.version, {&range, 1},
                         [&](uint64_t offset, std::span<const char> bytes) {
                           std::ranges::copy(bytes, &window.bytes[offset - first]);
                         });
  return window;
}

void RemoteFile::stop_reading_ahead() {
  cancelled_ = true;
  next_ = {};
  cancelled_ = false;
}

void RemoteFile::move_window(uint64_t offset) {
  const auto larger = [this] { return std::min(4 * window_.bytes.size(), kLargestWindowBytes); };
  if (offset != window_.end()) {
    stop_reading_ahead();
    window_ = fetch(offset, kFirstWindowBytes);
    return;
  }
  while (next_.valid() && next_.wait_for(Millis(100)) != std::future_status::ready)
    StorageWait::poll();
  window_ = next_.valid() ? next_.get() : fetch(offset, larger());
  if (window_.end() == info_.bytes) return;
  next_ = std::async(std::launch::async, [this, first = window_.end(), size = larger()] {
    const StorageWait wait([this] {
      if (cancelled_) throw Error("it was cancelled");
    });
    return fetch(first, size);
  });
}

size_t RemoteFile::read_at(uint64_t offset, void* out, size_t size) {
  const uint64_t end = std::max(offset, std::min(offset + size, info_.bytes));
  for (uint64_t at = offset; at < end;) {
    if (at < window_.first || at >= window_.end()) move_window(at);
    const size_t count = std::min(end, window_.end()) - at;
    std::copy_n(&window_.bytes[at - window_.first], count, static_cast<char*>(out) + (at - offset));
    at += count;
  }
  return end - offset;
}

void RemoteFile::download(std::span<const Range> ranges, const TemporaryFile& copy) const {
  if (ranges.empty()) return;
  if (window_.first == 0 && ranges.back().end <= window_.end())
    return copy.write_at(0, window_.bytes.data(), window_.bytes.size());
  storage_of(path_).read(path_, info_.version, ranges,
                         [&](uint64_t offset, std::span<const char> bytes) {
                           copy.write_at(offset, bytes.data(), bytes.size());
                         });
}

}  // namespace oarlock
