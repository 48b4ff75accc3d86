#include "common/formats/checkpoint.h"

#include <algorithm>
#include <utility>

#include "common/core/error.h"
#include "common/core/text.h"
#include "common/formats/checked_json.h"
#include "common/formats/checkpoint_folder.h"

namespace oarlock {
namespace {

constexpr const char* kRatesKey = "oarlock.rates";

// Whether each id lies in its own partition, in ascending order. Readers rely on that to search and
// merge.
bool in_order(const SafetensorsReader& reader, const std::string& table, const Range& partitions,
              const Poll& poll) {
  constexpr size_t kResidentIds = size_t{1} << 19;
  const std::span<const Id> ids = reader.ids(table_ids_name(table));
  const std::span<const uint64_t> starts = reader.ids(table_starts_name(table));
  if (starts.size() != partitions.size() + 1 || starts.front() != 0 ||
      starts.back() != ids.size() || !std::is_sorted(starts.begin(), starts.end())) {
    return false;
  }
  for (size_t p = 0; p < partitions.size(); ++p) {
    for (size_t i = starts[p]; i < starts[p + 1]; ++i) {
      if (partition_of(ids[i]) != partitions.first + p) return false;
      if (i > starts[p] && ids[i - 1] >= ids[i]) return false;
      if ((i + 1) % kResidentIds != 0) continue;
      reader.file().forget(0, reader.file().bytes().size());
      if (poll) poll();
    }
  }
  return true;
}

// One partition's rows of `base` without those in `removed`, and with those of `changed`.
StoredRows with_changes(const StoredRows& base, const StoredRows& changed,
                        std::span<const Id> removed, size_t dim) {
  struct Copy {
    Buffer<Id> ids;
    Buffer<float> values;
    Buffer<float> squares;
    Buffer<uint64_t> dates;
  };
  const auto copy = std::make_shared<Copy>();
  const size_t floats = changed.planes * dim;
  const auto take = [&](const StoredRows& from, size_t row) {
    if (from.planes != changed.planes || (changed.squares != nullptr && from.squares == nullptr) ||
        (changed.dates != nullptr && from.dates == nullptr)) {
      throw InputError("a checkpoint's rows have another shape than those of its base");
    }
    copy->ids.push_back(from.ids[row]);
    copy->values.append({from.values + row * floats, floats});
    if (changed.squares != nullptr) copy->squares.push_back(from.squares[row]);
    if (changed.dates != nullptr) copy->dates.push_back(from.dates[row]);
  };
  size_t next = 0;
  for (size_t row = 0; row < base.ids.size(); ++row) {
    const Id id = base.ids[row];
    while (next < changed.ids.size() && changed.ids[next] < id) take(changed, next++);
    const bool replaced = next < changed.ids.size() && changed.ids[next] == id;
    if (!replaced && !std::ranges::binary_search(removed, id)) take(base, row);
  }
  while (next < changed.ids.size()) take(changed, next++);
  return {copy->ids, copy->values.data(), changed.planes, copy->squares.data(), copy->dates.data(),
          copy};
}

}  // namespace

std::string dense_tensor_name(const std::string& parameter) { return "dense/" + parameter; }
std::string table_ids_name(const std::string& table) { return "table_ids/" + table; }
std::string table_rows_name(const std::string& table) { return "table_rows/" + table; }
std::string table_starts_name(const std::string& table) { return "table_starts/" + table; }
std::string table_squares_name(const std::string& table) { return "table_squares/" + table; }
std::string table_dates_name(const std::string& table) { return "table_dates/" + table; }
std::string table_removed_name(const std::string& table) { return "table_removed/" + table; }
std::string table_sizes_name(const std::string& table) { return "table_sizes/" + table; }
TableSpec counts_of(const TableSpec& table) { return {"counts/" + table.name, 1}; }
std::string earlier_name(const std::string& parameter) { return "earlier/" + parameter; }

Metadata metadata_of(const Rates& rates) {
  if (rates.empty()) return {};
  Json json;
  for (const auto& [name, rate] : rates) {
    json[name]["frozen"] = rate.frozen;
    if (rate.lr) json[name]["lr"] = *rate.lr;
  }
  return {{kRatesKey, json.dump()}};
}

void verify_part(const SafetensorsReader& part, const FileSum& sum, const Poll& poll) {
  if (sum_of(part.file(), poll) != sum) {
    throw InputError("{} is damaged: its checksum does not match", part.path().string());
  }
}

StoredRows rows_in_part(const SafetensorsReader& part, const Range& partitions,
                        const TableSpec& table, size_t partition) {
  const std::span<const Id> ids = part.ids(table_ids_name(table.name));
  const std::span<const uint64_t> starts = part.ids(table_starts_name(table.name));
  const Shape& shape = part.shape(table_rows_name(table.name));
  const size_t i = partition - partitions.first;
  const std::string squares = table_squares_name(table.name);
  const std::string dates = table_dates_name(table.name);
  const auto fits = [&](const std::string& name) {
    return !part.contains(name) || part.shape(name) == Shape{ids.size()};
  };
  if (!fits(squares) || !fits(dates) || shape.size() != 3 || shape[0] != ids.size() ||
      shape[1] == 0 || shape[2] != table.dim || starts.size() != partitions.size() + 1 ||
      starts[i] > starts[i + 1] || starts[i + 1] > ids.size()) {
    throw InputError("{} does not hold table {} of width {}", part.path().string(),
                     quote(table.name), table.dim);
  }
  return {ids.subspan(starts[i], starts[i + 1] - starts[i]),
          part.floats(table_rows_name(table.name)).data() + starts[i] * shape[1] * shape[2],
          shape[1], part.contains(squares) ? part.floats(squares).data() + starts[i] : nullptr,
          part.contains(dates) ? part.ids(dates).data() + starts[i] : nullptr};
}

Checkpoint::Checkpoint(Path folder)
    : folder_(std::move(folder)), manifest_(read_manifest(folder_)) {
  const size_t parts = manifest_.parts.size();
  for (size_t i = 0; i < parts; ++i) {
    parts_.push_back(std::make_unique<Part>(part_path(folder_, i)));
    part_of_partition_.resize(even_part(kPartitions, parts, i).end, i);
  }
  for (const auto& [part, step] : manifest_.bases) open_base(part, step);
}

void Checkpoint::open_base(size_t part, uint64_t step) {
  const Path path = canonical_path(folder_).parent_path() / checkpoint_name(step);
  std::unique_ptr<Checkpoint>& base = bases_[step];
  if (!base && !path_exists(path)) {
    throw InputError("{} holds only the changes since {}, which is missing", folder_.string(),
                     path.string());
  }
  if (!base && read_manifest(path).bases.empty()) base = std::make_unique<Checkpoint>(path);
  const Metadata& metadata = parts_[part]->reader.metadata();
  if (!base || !metadata.contains(kBaseKey) || metadata.at(kBaseKey) != base->identity()) {
    throw InputError("{} holds the changes since another checkpoint than the present {}",
                     folder_.string(), path.string());
  }
  parts_[part]->base = base.get();
}

std::string Checkpoint::identity() const {
  std::string sums;
  for (const FileSum& part : manifest_.parts) sums += fmt::format("{:016x}", part.checksum);
  return fmt::format("{:016x}", hash_text(sums));
}

const SafetensorsReader& Checkpoint::verified(size_t part, const Poll& poll) const {
  Part& entry = *parts_[part];
  const std::lock_guard lock(entry.mutex);
  if (entry.verified) return entry.reader;
  verify_part(entry.reader, manifest_.parts[part], poll);
  const std::string prefix = table_ids_name("");
  for (const std::string& name : entry.reader.names()) {
    if (!name.starts_with(prefix)) continue;
    const std::string table = name.substr(prefix.size());
    if (!in_order(entry.reader, table, even_part(kPartitions, parts_.size(), part), poll)) {
      throw InputError("{} is damaged: the rows of table {} are out of order",
                       part_path(folder_, part).string(), quote(table));
    }
  }
  entry.reader.file().forget(0, entry.reader.file().bytes().size());
  entry.verified = true;
  return entry.reader;
}

void Checkpoint::verify(const Poll& poll) const {
  for (size_t part = 0; part < parts_.size(); ++part) verified(part, poll);
  for (const auto& [step, base] : bases_) base->verify(poll);
}

void Checkpoint::verify(const Range& partitions, const Poll& poll) const {
  for (size_t p = partitions.first; p < partitions.end; ++p) {
    verified(part_of_partition_[p], poll);
    if (const Checkpoint* base = parts_[part_of_partition_[p]]->base)
      base->verify({p, p + 1}, poll);
  }
}

void Checkpoint::read_dense(const DenseSpec& parameter, size_t plane, size_t first,
                            std::span<float> values, const Poll& poll) const {
  const std::string name = dense_tensor_name(parameter.name);
  size_t start = 0;  // The parts hold consecutive ranges of the parameter's elements.
  bool fits = true;
  for (size_t part = 0; part < parts_.size() && fits; ++part) {
    if (!parts_[part]->reader.contains(name)) continue;
    const Shape& shape = parts_[part]->reader.shape(name);
    fits = shape.size() == 2 && plane < shape[0];
    if (!fits) break;
    const size_t from = std::max(first, start);
    const size_t to = std::min(first + values.size(), start + shape[1]);
    if (from < to) {
      const float* chunk = verified(part, poll).floats(name).data() + plane * shape[1];
      std::copy(chunk + (from - start), chunk + (to - start), values.data() + (from - first));
    }
    start += shape[1];
  }
  if (!fits || start != element_count(parameter.shape)) {
    verify();  // Blame damage, if that is the cause.
    throw InputError("{} does not hold parameter {} of shape {}", folder_.string(),
                     quote(parameter.name), to_string(parameter.shape));
  }
}

StoredRows Checkpoint::own_rows(const TableSpec& table, size_t partition, const Poll& poll) const {
  const size_t part = part_of_partition_[partition];
  return rows_in_part(verified(part, poll), even_part(kPartitions, parts_.size(), part), table,
                      partition);
}

StoredRows Checkpoint::base_rows(const TableSpec& table, size_t partition, const Poll& poll) const {
  const Checkpoint& base = *parts_[part_of_partition_[partition]]->base;
  return base.has_table(table) ? base.own_rows(table, partition, poll) : StoredRows();
}

StoredRows Checkpoint::rows(const TableSpec& table, size_t partition, const Poll& poll) const {
  StoredRows own = own_rows(table, partition, poll);
  const Part& part = *parts_[part_of_partition_[partition]];
  if (part.base == nullptr) return own;
  const std::span<const Id> removed = part.reader.ids(table_removed_name(table.name));
  return with_changes(base_rows(table, partition, poll), own,
                      {std::ranges::lower_bound(removed, partition, {}, partition_of),
                       std::ranges::upper_bound(removed, partition, {}, partition_of)},
                      table.dim);
}

TableRows Checkpoint::weights(const TableSpec& table) const {
  std::vector<StoredRows> chunks(kPartitions);
  const auto changes = std::make_shared<TableDelta>();
  for (size_t p = 0; p < kPartitions; ++p) {
    StoredRows& rows = chunks[p] = own_rows(table, p, {});
    if (parts_[part_of_partition_[p]]->base == nullptr) continue;
    changes->ids.append(rows.ids);
    for (size_t i = 0; i < rows.ids.size(); ++i)
      changes->weights.append({rows.values + i * rows.planes * table.dim, table.dim});
    rows = base_rows(table, p, {});
  }
  for (const auto& [part, step] : manifest_.bases)
    changes->removed.append(parts_[part]->reader.ids(table_removed_name(table.name)));
  changes->sort(table.dim);
  TableRows rows(std::move(chunks), table.dim);
  rows.apply(changes);
  return rows;
}

Rates Checkpoint::rates(const Poll& poll) const {
  // Most checkpoints have none, and a server should not verify another's file to learn that.
  if (!parts_[0]->reader.metadata().contains(kRatesKey)) return {};
  const SafetensorsReader& part = verified(0, poll);
  try {
    const Json json = parse_json(part.metadata().at(kRatesKey));
    Rates rates;
    for (const auto& [name, rate] : json.items()) {
      rates[name].frozen = rate.at("frozen");
      if (rate.contains("lr")) rates[name].lr = rate.at("lr").get<double>();
    }
    return rates;
  } catch (const std::exception& error) {
    throw InputError("{} is damaged: {}", part.path().string(), reason_of(error));
  }
}

bool Checkpoint::has_tensor(const std::string& name) const {
  return std::ranges::any_of(parts_, [&](const auto& part) { return part->reader.contains(name); });
}

bool Checkpoint::has_table(const TableSpec& table) const {
  return parts_[0]->reader.contains(table_ids_name(table.name));
}

uint64_t Checkpoint::row_count(const TableSpec& table) const {
  uint64_t count = 0;
  for (size_t part = 0; part < parts_.size(); ++part) {
    const SafetensorsReader& reader = verified(part);
    if (parts_[part]->base == nullptr) {
      count += reader.ids(table_ids_name(table.name)).size();
    } else {
      for (const uint64_t size : reader.ids(table_sizes_name(table.name))) count += size;
    }
  }
  return count;
}

void Checkpoint::survive_lost_pages() const {
  for (const auto& part : parts_) part->reader.file().survive_lost_pages();
  for (const auto& [step, base] : bases_) base->survive_lost_pages();
}

void Checkpoint::require_unchanged() const {
  for (size_t part = 0; part < parts_.size(); ++part) {
    const MappedFile& file = parts_[part]->reader.file();
    file.require_unchanged([&] { return sum_of(file) == manifest_.parts[part]; });
  }
  for (const auto& [step, base] : bases_) base->require_unchanged();
}

std::vector<uint64_t> Checkpoint::partition_sizes(const TableSpec& table) const {
  std::vector<uint64_t> sizes(kPartitions);
  for (size_t p = 0; p < kPartitions; ++p) {
    const size_t part = part_of_partition_[p];
    const Range partitions = even_part(kPartitions, parts_.size(), part);
    const SafetensorsReader& reader = parts_[part]->reader;
    const bool is_full = parts_[part]->base == nullptr;
    const std::span<const uint64_t> stored =
        reader.ids(is_full ? table_starts_name(table.name) : table_sizes_name(table.name));
    const size_t i = p - partitions.first;
    if (stored.size() != partitions.size() + (is_full ? 1 : 0) ||
        (is_full && (stored[i] > stored[i + 1] ||
                     stored[i + 1] > element_count(reader.shape(table_ids_name(table.name)))))) {
      throw InputError("{} is damaged: its sizes do not fit", reader.path().string());
    }
    sizes[p] = is_full ? stored[i + 1] - stored[i] : stored[i];
  }
  return sizes;
}

void Checkpoint::forget() const {
  for (const auto& part : parts_) part->reader.file().forget(0, part->reader.file().bytes().size());
  for (const auto& [step, base] : bases_) base->forget();
}

}  // namespace oarlock
