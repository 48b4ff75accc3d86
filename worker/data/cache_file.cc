#include "worker/data/cache_file.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include "common/core/error.h"
#include "common/core/option_names.h"

namespace oarlock {
namespace {

constexpr size_t kCheckBytes = size_t{1} << 22;

static_assert(sizeof(RowEntry) == sizeof(uint64_t));
static_assert(sizeof(RecordLayout) == 32 && sizeof(CacheFooter) == 112, "padding would be hashed");

Digest checksum_of(const CacheFooter& footer, std::string_view notes) {
  Hasher hasher;
  hasher.add(&footer, offsetof(CacheFooter, checksum));
  hasher.add(notes.data(), notes.size());
  return hasher.digest();
}

}  // namespace

struct Hasher::State {
  XXH3_state_t xxh;
};

Hasher::Hasher() : state_(std::make_unique<State>()) { XXH3_128bits_reset(&state_->xxh); }
Hasher::~Hasher() = default;

void Hasher::add(const void* data, size_t size) { XXH3_128bits_update(&state_->xxh, data, size); }

Digest Hasher::digest() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(&state_->xxh);
  return {hash.high64, hash.low64};
}

std::string to_hex(const Digest& digest) {
  return fmt::format("{:016x}{:016x}", digest[0], digest[1]);
}

// The row's number is part of the checksum, so that another row's entry and record do not pass.
uint64_t RowEntry::checksum_of(std::string_view record, uint64_t row) {
  return (XXH3_64bits(record.data(), record.size()) + row) % (uint64_t{1} << 24);
}

CacheWriter::CacheWriter(const Path& path, Permissions most)
    : file_(path, most, Leftovers::kNone), offsets_{0} {}

void CacheWriter::append(const void* data, size_t size) {
  file_.append(data, size);
  content_.add(data, size);
}

void CacheWriter::add(const RecordBlock& block) {
  footer_.layout = block.layout;
  size_t written = 0;
  size_t start = 0;
  for (const size_t end : block.ends) {
    const std::string_view record(block.bytes.data() + start, end - start);
    entries_.push_back({0, RowEntry::checksum_of(record, footer_.rows)});
    start = end;
    offsets_.push_back(file_.appended() + end - written);
    if (++footer_.rows % kGroupRows == 0) {
      append(block.bytes.data() + written, end - written);
      written = end;
      end_group();
    }
  }
  append(block.bytes.data() + written, block.bytes.size() - written);
}

void CacheWriter::end_group() {
  directory_.push_back(file_.appended());
  entries_.emplace_back();
  for (size_t i = 0; i < entries_.size(); ++i) entries_[i].distance = offsets_.back() - offsets_[i];
  file_.append(entries_.data(), entries_.size() * sizeof(RowEntry));
  // The content hash takes the offsets rather than the entries. Stored runs identify their data by
  // that hash, so what goes into it must not change.
  content_.add(offsets_.data(), offsets_.size() * sizeof(uint64_t));
  entries_.clear();
  offsets_.assign(1, file_.appended());
}

void CacheWriter::commit(const Schema& schema, std::string_view warning, Durability durability) {
  if (footer_.rows % kGroupRows != 0) end_group();
  footer_.directory_offset = file_.appended();
  append(directory_.data(), directory_.size() * sizeof(uint64_t));
  content_.add(&footer_.layout, sizeof(footer_.layout));
  footer_.content = content_.digest();

  const std::string notes = fmt::format("{}\n{}", schema_to_text(schema), warning);
  footer_.notes_offset = file_.appended();
  file_.append(notes);
  footer_.file_bytes = file_.appended() + sizeof(footer_);
  footer_.checksum = checksum_of(footer_, notes);
  file_.append(&footer_, sizeof(footer_));
  file_.commit(durability);
}

CacheFile::CacheFile(const Path& path) : name(path.string()), mapped(path) {
  mapped.survive_lost_pages();
  const std::string_view bytes = mapped.text();
  if (bytes.size() < sizeof(footer)) refuse();
  const size_t end = bytes.size() - sizeof(footer);
  footer = load<CacheFooter>(&bytes[end]);
  if (footer.magic != CacheFooter().magic || footer.version != kCacheVersion ||
      footer.file_bytes != bytes.size() || footer.notes_offset > end ||
      footer.directory_offset > footer.notes_offset || footer.rows > bytes.size() ||
      footer.notes_offset - footer.directory_offset !=
          divide_up(footer.rows, kGroupRows) * sizeof(uint64_t)) {
    refuse();
  }
  const std::string_view notes = bytes.substr(footer.notes_offset, end - footer.notes_offset);
  if (checksum_of(footer, notes) != footer.checksum) refuse();
  const size_t newline = notes.find('\n');
  schema = schema_from_text(notes.substr(0, newline));
  warning = notes.substr(newline + 1);
  if (schema.dense_width != footer.layout.dense ||
      schema.sparse_names.size() != footer.layout.sparse_columns()) {
    refuse();
  }
}

bool CacheFile::are_sound(const Range& rows) const try {
  std::optional<size_t> forgotten;
  for (uint64_t row = rows.first; row < rows.end; ++row) {
    const char* entries = entries_of(row);
    const std::string_view bytes = record(entries, row);
    verify(bytes, entries, row);
    // The entry that ends a group has no record.
    const bool ends_group = (row + 1) % kGroupRows == 0 || row + 1 == footer.rows;
    const char* next = entries + (row % kGroupRows + 1) * sizeof(RowEntry);
    if (ends_group && load<RowEntry>(next).checksum != 0) return false;
    const size_t done = bytes.data() - mapped.text().data();
    if (!forgotten) forgotten = done;
    if (done < *forgotten + kCheckBytes && row + 1 < rows.end) continue;
    mapped.forget(*forgotten, done - *forgotten);
    forgotten = done;
  }
  return true;
} catch (const Error&) {
  return false;
}

bool CacheFile::rows_are_sound(ThreadPool& pool,
                               const std::function<void(double)>& progress) const {
  const size_t rounds = divide_up(footer.file_bytes, kCheckBytes * pool.threads());
  std::atomic<bool> sound = true;
  for (size_t round = 0; round < rounds && sound; ++round) {
    pool.run(pool.threads(), [&](size_t i) {
      if (!are_sound(even_part(footer.rows, rounds * pool.threads(), round * pool.threads() + i)))
        sound = false;
    });
    progress(static_cast<double>(round + 1) / static_cast<double>(rounds));
  }
  return sound;
}

std::string CacheFile::damage_message() const {
  return fmt::format(
      "the data cache {} is damaged or of another version; run it again, with {} if it was "
      "training",
      name, option_name("--resume"));
}

void CacheFile::refuse() const { throw Error("{}", damage_message()); }

}  // namespace oarlock
