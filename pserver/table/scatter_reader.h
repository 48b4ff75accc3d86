#pragma once

#include <linux/aio_abi.h>

#include <span>

#include "common/core/buffer.h"
#include "pserver/table/spill_file.h"

namespace oarlock {

// Reads many small records of a SpillFile at once. What the page cache has, it takes from there.
// The rest it reads past the cache and side by side, since a page for each record would cost twice
// the time. It uses Linux's older asynchronous calls: containers commonly forbid io_uring. A Spill
// owns one for each thread that reads.
class ScatterReader {
 public:
  struct Read {
    uint64_t offset;
    size_t size;
    char* out;
  };

  // `file` must outlive the reader.
  explicit ScatterReader(const SpillFile& file) : file_(file) {}
  ~ScatterReader();
  ScatterReader(const ScatterReader&) = delete;
  ScatterReader& operator=(const ScatterReader&) = delete;

  // Sorts `reads` too. Throws Error.
  void read(std::span<Read> reads);

 private:
  // Reads that lie close enough together to be made as one.
  struct Run {
    uint64_t first;
    uint64_t end;
    std::span<const Read> reads;
  };

  void open_direct();
  bool is_cached(const Run& run);
  void read_direct(std::span<const Run> runs);

  const SpillFile& file_;
  bool knows_cache_ = true;  // The kernel can say what is cached, as it can from Linux 6.5 on.
  int direct_ = -1;
  size_t block_ = 0;  // What a direct read must be aligned to.
  aio_context_t context_ = 0;
  Buffer<char> buffers_;
};

}  // namespace oarlock
