#include "worker/data/block_reader.h"

#include <algorithm>
#include <bit>
#include <mutex>

#include "common/core/error.h"
#include "worker/data/sample_order.h"

namespace oarlock {
namespace {

constexpr size_t kMostBlockRows = 4 * kShuffleBlockRows;
static_assert(kGroupRows % kMostBlockRows == 0, "a block must lie within one group");

}  // namespace

BlockReader::Block::Block(const CacheFile& cache, const FileReader& file, uint64_t first,
                          size_t rows)
    : first_(first) {
  const uint64_t group = cache.entries_of(first + rows - 1) - cache.mapped.text().data();
  std::array<RowEntry, kMostBlockRows + 1> entries;
  const size_t entry_bytes = (rows + 1) * sizeof(RowEntry);
  file.read_at(group + first % kGroupRows * sizeof(RowEntry), entries.data(), entry_bytes);
  const uint64_t start = entries[0].distance;
  if (start > group) cache.refuse();
  for (size_t i = 0; i < rows; ++i) {
    if (entries[i].distance < entries[i + 1].distance + cache.footer.layout.lists_offset())
      cache.refuse();
  }
  const size_t record_bytes = start - entries[rows].distance;
  origin_ = entry_bytes + start;
  size_ = entry_bytes + record_bytes;
  bytes_ = std::make_unique_for_overwrite<char[]>(size_);
  std::memcpy(bytes_.get(), entries.data(), entry_bytes);
  file.read_at(group - start, bytes_.get() + entry_bytes, record_bytes);
}

BlockReader::BlockReader(const CacheFile& cache, size_t shuffle_buffer)
    : cache_(cache),
      file_(cache.mapped.local_path()),
      block_bits_(std::countr_zero(kShuffleBlockRows)) {
  constexpr size_t kMiB = size_t{1} << 20;
  size_t in_use = std::min<uint64_t>(shuffle_buffer, cache.footer.rows) *
                  divide_up(cache.footer.file_bytes, cache.footer.rows);
  // Each window goes on where the last one stopped, so longer blocks serve several for one read.
  for (; size_t{1} << block_bits_ < kMostBlockRows && in_use <= 40 * kMiB; in_use *= 2)
    ++block_bits_;
  most_bytes_ = std::min(4096 * kMiB, 8 * kMiB + in_use + in_use / 8);
}

void BlockReader::find(std::span<const uint64_t> rows,
                       std::vector<std::shared_ptr<const Block>>& blocks) {
  blocks.assign(rows.size(), nullptr);
  std::shared_lock lock(mutex_);
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i] >= cache_.footer.rows) throw Error("{} has no row {}", cache_.name, rows[i]);
    if (const auto found = blocks_.find(rows[i] >> block_bits_); found != blocks_.end()) {
      blocks[i] = found->second;
      continue;
    }
    lock.unlock();
    blocks[i] = load_block(rows[i] >> block_bits_);
    lock.lock();
  }
}

std::shared_ptr<const BlockReader::Block> BlockReader::load_block(uint64_t number) {
  const uint64_t first = number << block_bits_;
  const size_t rows = std::min(uint64_t{1} << block_bits_, cache_.footer.rows - first);
  std::shared_ptr<const Block> block = std::make_shared<Block>(cache_, file_, first, rows);
  const std::lock_guard lock(mutex_);
  if (!blocks_.emplace(number, block).second) return block;
  arrivals_.push_back(number);
  for (bytes_ += block->bytes(); bytes_ > most_bytes_; arrivals_.pop_front()) {
    bytes_ -= blocks_.extract(arrivals_.front()).mapped()->bytes();
  }
  return block;
}

}  // namespace oarlock
