#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "common/core/storage/storage.h"

namespace oarlock {

// Keeps a log or a report in an object store up to date, for a thread that must not wait for the
// store. A thread of its own uploads the whole text a moment after it has changed, and less often
// as it grows. A failure only delays that. Thread-safe.
class LateWriter {
 public:
  explicit LateWriter(Path file);
  // Tries briefly to upload what is left.
  ~LateWriter();
  LateWriter(const LateWriter&) = delete;
  LateWriter& operator=(const LateWriter&) = delete;

  // Until the first `replace`, it adds to what the store had.
  void append(std::string_view text);
  void replace(std::string text);
  // Returns once the store has all the text so far. Throws if it cannot be written.
  void flush();

 private:
  void run();

  Path file_;
  std::mutex uploading_;
  std::mutex mutex_;  // Guards the rest, and is never held while the store is waited for.
  std::condition_variable changed_;
  std::string text_;
  bool is_whole_ = false;  // Else `text_` follows what the store has.
  uint64_t changes_ = 0;
  uint64_t uploaded_ = 0;  // The value of `changes_` that the store has.
  bool closing_ = false;
  std::thread thread_;
};

// A small file that is replaced often, and that nothing depends on. For one thread at a time.
class ReportFile {
 public:
  explicit ReportFile(Path path) : path_(std::move(path)) {}

  // It does not wait for an object store. Throws Error if a local file cannot be written.
  void replace(std::string text);
  // Returns once readers see the latest text.
  void flush();

 private:
  Path path_;
  std::unique_ptr<LateWriter> late_;
};

}  // namespace oarlock
