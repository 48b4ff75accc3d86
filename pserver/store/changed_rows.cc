#include "pserver/store/changed_rows.h"

#include <cstring>
#include <numeric>

namespace oarlock {
namespace {

bool is_stored(const Table& table, const float* row, const StoredRows& stored, size_t place) {
  const RowShape& shape = table.shape();
  const size_t floats = shape.planes * table.spec().dim;
  const auto same_bits = [](const void* a, const void* b, size_t count) {
    return std::memcmp(a, b, count * sizeof(float)) == 0;
  };
  return stored.planes == shape.planes && same_bits(row, stored.values + place * floats, floats) &&
         (!shape.squares ||
          (stored.squares != nullptr && same_bits(row + floats, stored.squares + place, 1))) &&
         (!shape.dated || (stored.dates != nullptr && table.date(row) == stored.dates[place]));
}

}  // namespace

ChangedRows::ChangedRows(TableImage& image, const Table& table, const Checkpoint& base,
                         const Path& scratch, const Poll& poll)
    : partitions_(table.partitions()), width_(table.width()), sizes_(partitions_.size()) {
  values_.emplace(scratch);
  Buffer<float> values;
  const bool has_table = base.has_table(table.spec());
  size_t end = partitions_.first;  // `stored` has the base's rows of the partition before this.
  StoredRows stored;
  size_t place = 0;
  const auto move_to = [&](size_t partition) {
    for (; end <= partition; ++end) {
      removed_.append(stored.ids.subspan(place));
      stored =
          has_table && end < partitions_.end ? base.rows(table.spec(), end, poll) : StoredRows();
      place = 0;
    }
  };
  const auto compare = [&](std::span<const Id> ids, std::span<const float> rows) {
    const size_t written = ids_.size();
    values.clear();
    for (size_t i = 0; i < ids.size(); ++i) {
      move_to(partition_of(ids[i]));
      ++sizes_[end - 1 - partitions_.first];
      while (place < stored.ids.size() && stored.ids[place] < ids[i])
        removed_.push_back(stored.ids[place++]);
      const bool known = place < stored.ids.size() && stored.ids[place] == ids[i];
      if (known && is_stored(table, &rows[i * width_], stored, place++)) continue;
      ids_.push_back(ids[i]);
      values.append(rows.subspan(i * width_, width_));
    }
    values_->write_at(written * width_ * sizeof(float), values.data(),
                      values.size() * sizeof(float));
    base.forget();
    poll();
  };
  image.read(compare, poll);
  move_to(partitions_.end);
}

std::vector<uint64_t> ChangedRows::read(const Emit& emit, const Poll& /*poll*/) {
  const size_t chunk_rows = divide_up(size_t{1} << 18, width_);
  Buffer<float> rows;
  for (size_t first = 0; first < ids_.size(); first += chunk_rows) {
    const size_t count = std::min(chunk_rows, ids_.size() - first);
    rows.resize(count * width_);
    values_->read_at(first * width_ * sizeof(float), rows.data(), rows.size() * sizeof(float));
    emit({&ids_[first], count}, rows);
  }
  std::vector<uint64_t> starts(partitions_.size() + 1);
  for (const Id id : ids_) ++starts[partition_of(id) - partitions_.first + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  return starts;
}

}  // namespace oarlock
