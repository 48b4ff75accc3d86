#include "common/core/storage/late_writer.h"

#include <utility>

namespace oarlock {
namespace {

constexpr Millis kShortestPause{500};
constexpr size_t kBytesPerMilli = 100;  // The most traffic that one file causes.

}  // namespace

LateWriter::LateWriter(Path file) : file_(std::move(file)), thread_([this] { run(); }) {}

LateWriter::~LateWriter() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void LateWriter::append(std::string_view text) {
  const std::lock_guard lock(mutex_);
  text_ += text;
  if (changes_++ == uploaded_) changed_.notify_all();
}

void LateWriter::replace(std::string text) {
  const std::lock_guard lock(mutex_);
  text_ = std::move(text);
  is_whole_ = true;
  if (changes_++ == uploaded_) changed_.notify_all();
}

void LateWriter::flush() {
  const std::lock_guard uploading(uploading_);
  Storage& storage = storage_of(file_);
  std::unique_lock lock(mutex_);
  if (changes_ == uploaded_) return;
  if (!is_whole_) {
    lock.unlock();
    const std::optional<Storage::Head> stored = storage.head(file_, SIZE_MAX);
    lock.lock();
    if (!std::exchange(is_whole_, true) && stored) text_.insert(0, stored->text);
  }
  const auto [text, changes] = std::pair(text_, changes_);
  lock.unlock();
  storage.put(file_, Content::of(text), {});
  lock.lock();
  uploaded_ = changes;
}

void LateWriter::run() {
  std::unique_lock lock(mutex_);
  for (bool is_last = false; !is_last;) {
    changed_.wait(lock, [this] { return closing_ || changes_ != uploaded_; });
    is_last = closing_;
    lock.unlock();
    const bool uploaded = try_briefly([this] { flush(); });
    lock.lock();
    is_last |= closing_ && !uploaded;
    changed_.wait_for(lock, std::max(kShortestPause, Millis(text_.size() / kBytesPerMilli)),
                      [this] { return closing_; });
  }
}

void ReportFile::replace(std::string text) {
  if (!is_url(path_)) return write_file(path_, text, Durability::kVisible);
  if (!late_) late_ = std::make_unique<LateWriter>(path_);
  late_->replace(std::move(text));
}

void ReportFile::flush() {
  if (late_) late_->flush();
}

}  // namespace oarlock
