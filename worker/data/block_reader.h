#pragma once

#include <deque>
#include <memory>
#include <shared_mutex>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "common/core/file_reader.h"
#include "worker/data/cache_file.h"

namespace oarlock {

// Reads the rows of a large cache in a SampleOrder. A shuffle window is in thousands of places at
// once, and a mapping may bring in megabytes round each. So this copies blocks of neighbouring rows
// instead, and keeps the newest, enough for a window. A Dataset owns one if its cache is too large
// to stay resident. Thread-safe.
class BlockReader {
 public:
  class Block {
   public:
    Block(const CacheFile& cache, const FileReader& file, uint64_t first, size_t rows);

    size_t bytes() const { return sizeof(Block) + size_; }
    // Where the row's RowEntry is. The next row's follows it.
    const char* entries(uint64_t row) const { return &bytes_[(row - first_) * sizeof(RowEntry)]; }
    std::string_view record(uint64_t row) const {
      const auto [own, next] = load<std::array<RowEntry, 2>>(entries(row));
      return {bytes_.get() + (origin_ - own.distance), size_t{own.distance} - next.distance};
    }

   private:
    uint64_t first_;
    uint64_t origin_;  // Where in `bytes_` the entries' distances count back from.
    size_t size_;
    // The entries, then the records. This is not a Buffer, because malloc cannot reuse a freed
    // aligned block for another of the same size, and the memory in use would double.
    std::unique_ptr<char[]> bytes_;
  };

  // `cache` must outlive the reader.
  BlockReader(const CacheFile& cache, size_t shuffle_buffer);

  // Fills `blocks` with the block of each of `rows`. Throws Error if the file has been damaged.
  void find(std::span<const uint64_t> rows, std::vector<std::shared_ptr<const Block>>& blocks);

 private:
  std::shared_ptr<const Block> load_block(uint64_t number);

  const CacheFile& cache_;
  FileReader file_;
  int block_bits_;
  size_t most_bytes_;

  std::shared_mutex mutex_;
  std::unordered_map<uint64_t, std::shared_ptr<const Block>> blocks_;  // By number.
  std::deque<uint64_t> arrivals_;  // The blocks' numbers, oldest first.
  size_t bytes_ = 0;
};

}  // namespace oarlock
