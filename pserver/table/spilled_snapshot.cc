#include "pserver/table/spilled_snapshot.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

namespace oarlock {

// Holds pieces of bytes for a while, on a disk that is not trusted.
class ScratchFile {
 public:
  struct Piece {
    uint64_t offset;
    size_t bytes;
    uint64_t checksum;
  };

  explicit ScratchFile(Path folder) : folder_(std::move(folder)), file_(folder_) {}

  Piece append(const void* data, size_t size) {
    file_.write_at(end_, data, size);
    return {std::exchange(end_, end_ + size), size,
            hash_text({static_cast<const char*>(data), size})};
  }

  void read(const Piece& piece, void* out) const {
    file_.read_at(piece.offset, out, piece.bytes);
    if (hash_text({static_cast<const char*>(out), piece.bytes}) == piece.checksum) return;
    throw Error("a temporary file of rows in {} is damaged; check that disk",
                folder_.empty() ? "$TMPDIR" : folder_.string());
  }

 private:
  Path folder_;
  TemporaryFile file_;
  uint64_t end_ = 0;
};

namespace {

constexpr size_t kSortedChunkBytes = size_t{1} << 20;

// Puts one table's rows in order of partition and id, in bounded memory. They are dealt to buckets
// of consecutive partitions, which wait in a file. Each bucket is then sorted in memory.
class RowSorter {
 public:
  RowSorter(size_t rows, size_t width, const SpilledSnapshot::Options& options)
      : options_(options),
        row_bytes_(width * sizeof(float)),
        buckets_(std::clamp<size_t>(divide_up(rows * (stride() + sizeof(Key)), options.sort_bytes),
                                    1, options.partitions.size())) {}

  void add(Id id, const char* row) {
    const Range& all = options_.partitions;
    Bucket& bucket = buckets_.at((partition_of(id) - all.first) * buckets_.size() / all.size());
    bucket.pending.append({reinterpret_cast<const char*>(&id), sizeof(id)});
    bucket.pending.append({row, row_bytes_});
    if (buckets_.size() == 1 || 2 * bucket.pending.size() * buckets_.size() < options_.sort_bytes)
      return;
    if (!file_) file_.emplace(options_.scratch);
    bucket.stored.push_back(file_->append(bucket.pending.data(), bucket.pending.size()));
    bucket.pending.clear();
  }

  // As TableImage::read.
  std::vector<uint64_t> read(const TableImage::Emit& emit) {
    std::vector<uint64_t> starts(options_.partitions.size() + 1);
    const size_t chunk_rows = divide_up(kSortedChunkBytes, stride());
    Buffer<Id> ids;
    Buffer<float> rows;
    for (Bucket& bucket : buckets_) {
      const Buffer<char> bytes = load(bucket);
      const std::vector<Key> keys = sorted_keys(bytes);
      for (size_t first = 0; first < keys.size(); first += chunk_rows) {
        ids.resize(std::min(chunk_rows, keys.size() - first));
        rows.resize(ids.size() * row_bytes_ / sizeof(float));
        for (size_t i = 0; i < ids.size(); ++i) {
          const auto& [id, partition, place] = keys[first + i];
          ids[i] = id;
          std::memcpy(reinterpret_cast<char*>(rows.data()) + i * row_bytes_,
                      &bytes[place * stride() + sizeof(Id)], row_bytes_);
          ++starts[partition - options_.partitions.first + 1];
        }
        emit(ids, rows);
      }
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    return starts;
  }

 private:
  struct Bucket {
    std::vector<ScratchFile::Piece> stored;
    Buffer<char> pending;
  };
  struct Key {
    Id id;
    uint32_t partition;
    uint32_t place;
  };

  size_t stride() const { return sizeof(Id) + row_bytes_; }

  Buffer<char> load(Bucket& bucket) const {
    Buffer<char> bytes = std::move(bucket.pending);
    size_t end = bytes.size();
    size_t size = end;
    for (const ScratchFile::Piece& piece : bucket.stored) size += piece.bytes;
    bytes.resize(size);
    for (const ScratchFile::Piece& piece : bucket.stored) {
      file_->read(piece, &bytes[end]);
      end += piece.bytes;
    }
    return bytes;
  }

  std::vector<Key> sorted_keys(const Buffer<char>& bytes) const {
    std::vector<Key> keys(bytes.size() / stride());
    for (uint32_t i = 0; i < keys.size(); ++i) {
      Id id = 0;
      std::memcpy(&id, &bytes[i * stride()], sizeof(id));
      keys[i] = {id, static_cast<uint32_t>(partition_of(id)), i};
    }
    std::ranges::sort(keys, {}, [](const Key& key) { return std::pair(key.partition, key.id); });
    return keys;
  }

  const SpilledSnapshot::Options& options_;
  size_t row_bytes_;
  std::vector<Bucket> buckets_;
  std::optional<ScratchFile> file_;
};

}  // namespace

class SpilledSnapshot::Image final : public TableImage {
 public:
  Image(SpilledSnapshot& snapshot, Tiers tiers) : snapshot_(snapshot), tiers_(std::move(tiers)) {}

  size_t rows() const override { return tiers_.in_memory->rows() + tiers_.spilled.rows; }
  void release() noexcept override { tiers_.in_memory->release(); }

  // Appends the rows in memory to `file`.
  void drain(ScratchFile& file, const Poll& poll) {
    const auto store = [&](std::span<const Id> ids, std::span<const float> rows) {
      poll();
      chunks_.push_back(
          {file.append(ids.data(), ids.size_bytes()), file.append(rows.data(), rows.size_bytes())});
    };
    tiers_.in_memory->read(store, poll);
  }

  std::vector<uint64_t> read(const Emit& emit, const Poll& poll) override {
    snapshot_.drain_memory(poll);
    RowSorter sorter(rows(), tiers_.width, snapshot_.options_);
    const size_t row_bytes = tiers_.width * sizeof(float);
    Buffer<Id> ids;
    Buffer<char> rows;
    for (const Chunk& chunk : chunks_) {
      poll();
      ids.resize(chunk.ids.bytes / sizeof(Id));
      rows.resize(chunk.rows.bytes);
      snapshot_.drained_->read(chunk.ids, ids.data());
      snapshot_.drained_->read(chunk.rows, rows.data());
      for (size_t i = 0; i < ids.size(); ++i) sorter.add(ids[i], &rows[i * row_bytes]);
    }
    tiers_.spilled.read(
        snapshot_.file_, [&](Id id, const char* row) { sorter.add(id, row); }, poll);
    return sorter.read(emit);
  }

 private:
  struct Chunk {
    ScratchFile::Piece ids;
    ScratchFile::Piece rows;
  };

  SpilledSnapshot& snapshot_;
  Tiers tiers_;
  std::vector<Chunk> chunks_;  // The rows that were in memory.
};

SpilledSnapshot::SpilledSnapshot(SpillFile& file, std::vector<Tiers> tables, Options options)
    : file_(file), hold_(file.hold()), options_(std::move(options)) {
  for (Tiers& tiers : tables) images_.push_back(std::make_unique<Image>(*this, std::move(tiers)));
}

SpilledSnapshot::~SpilledSnapshot() = default;

TableImage& SpilledSnapshot::table(size_t index) { return *images_[index]; }

void SpilledSnapshot::drain_memory(const Poll& poll) {
  if (drained_) return;
  drained_ = std::make_unique<ScratchFile>(options_.scratch);
  for (const std::unique_ptr<Image>& image : images_) image->drain(*drained_, poll);
}

}  // namespace oarlock
