#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/core/file.h"

namespace oarlock {

// The path of a spool's file. They are numbered from 1.
Path spool_file(const Path& folder, uint64_t number, std::string_view ending);

// Drops the rows of a pipe that starts over after a resume, as `tail -n +1 -F` does, by comparing
// them with the spool. A PipeSpool owns it. For one thread at a time.
class RepeatedRows {
 public:
  // The spool's last file has the number `files`.
  RepeatedRows(Path folder, std::string ending, uint64_t files)
      : folder_(std::move(folder)), ending_(std::move(ending)), files_(files) {}

  // Appends to `out` the rows that have proved to be new: this one, and any that were held. Throws
  // InputError if the pipe repeats more than the spool has kept.
  void add(std::string_view row, std::string_view header, std::string& out);
  // Call it when the pipe's writer has gone. Later rows are new.
  void finish(std::string& out);

 private:
  bool comes_next(std::string_view bytes);

  Path folder_;
  std::string ending_;
  uint64_t files_;  // 0 once the comparison has ended.
  uint64_t number_ = 0;
  std::optional<MappedFile> file_;
  std::string_view rest_;  // What of it has not been compared.
  uint64_t rows_ = 0;
  std::string held_;  // The matching rows, while they are few enough to be chance.
};

}  // namespace oarlock
