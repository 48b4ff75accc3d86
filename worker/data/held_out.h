#pragma once

// Holding out the end of the input, whose length is known only when all of it has been parsed.

#include <cstdint>
#include <fstream>
#include <functional>

#include "common/core/file.h"
#include "worker/data/record.h"

namespace oarlock {

// How many of `total` items come before the share that is held out.
uint64_t held_out_start(double fraction, uint64_t total);

// Parsed rows in an unlinked temporary file, so that the training and held-out parts take one
// parse. It lives within one `build_cache` call. For one thread at a time.
class Spool {
 public:
  explicit Spool(const Path& folder);

  void add(const RecordBlock& block);
  uint64_t rows() const { return rows_; }
  // Calls `visit` with rows [first, end), in blocks. Of a block's notes, only its largest label is
  // set.
  void replay(uint64_t first, uint64_t end, const std::function<void(const RecordBlock&)>& visit);

 private:
  void check() const;

  Path folder_;
  std::fstream file_;
  RecordLayout layout_;
  uint64_t rows_ = 0;
};

}  // namespace oarlock
