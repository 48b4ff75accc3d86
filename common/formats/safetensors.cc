#include "common/formats/safetensors.h"

#include <bit>
#include <cstring>

#include "common/core/buffer.h"
#include "common/core/error.h"
#include "common/core/limits.h"
#include "common/core/text.h"
#include "common/formats/checked_json.h"

namespace oarlock {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr const char* kMetadataKey = "__metadata__";

size_t width(DType dtype) { return dtype == DType::kU64 ? 8 : 4; }
const char* name_of(DType dtype) { return dtype == DType::kU64 ? "U64" : "F32"; }

}  // namespace

SafetensorsWriter::SafetensorsWriter(const Path& path, std::span<const TensorInfo> tensors,
                                     const Metadata& metadata, Permissions most,
                                     Leftovers leftovers, Durability durability)
    : file_(path, most, leftovers), durability_(durability), cursors_(tensors.size()) {
  Json header = {{kMetadataKey, metadata}};
  // The format allows no gaps, so wide types go first: that keeps every tensor aligned.
  uint64_t offset = 0;
  for (const DType dtype : {DType::kU64, DType::kF32}) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      const TensorInfo& tensor = tensors[i];
      if (tensor.dtype != dtype) continue;
      if (header.contains(tensor.name)) {
        throw InputError("cannot write {}: two tensors would be named {}", path.string(),
                         quote(tensor.name));
      }
      cursors_[i] = {offset, offset + element_count(tensor.shape) * width(dtype)};
      offset = cursors_[i].end;
      header[tensor.name] = {{"dtype", name_of(dtype)},
                             {"shape", tensor.shape},
                             {"data_offsets", {cursors_[i].next, cursors_[i].end}}};
    }
  }
  std::string text = header.dump();
  text.resize(round_up(text.size(), 8), ' ');
  const uint64_t length = text.size();
  if (length > limits::kHeaderBytes) {
    throw InputError("cannot write {}: its header would have {} bytes; the limit is {}",
                     path.string(), length, limits::kHeaderBytes);
  }
  require_readable_json(text, path.string());
  header_ = std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + text;
  bytes_ = header_.size() + offset;
  for (Cursor& cursor : cursors_) {
    cursor = {cursor.next + header_.size(), cursor.end + header_.size()};
  }
}

void SafetensorsWriter::replace_metadata(const std::string& key, std::string_view value) {
  const std::string lead = fmt::format(R"("{}":")", key);
  header_.replace(header_.find(lead) + lead.size(), value.size(), value);
}

void SafetensorsWriter::put(size_t tensor, std::span<const std::byte> bytes) {
  Cursor& cursor = cursors_.at(tensor);
  if (bytes.size() > cursor.end - cursor.next) throw Error("[safetensors] a tensor overflows");
  file_.write_at(cursor.next, bytes.data(), bytes.size());
  cursor.next += bytes.size();
  // One sync of a large file would show no progress for long, and hold up the workers' reads.
  constexpr size_t kMostUnsynced = size_t{1} << 25;
  if (durability_ == Durability::kVisible || (unsynced_ += bytes.size()) < kMostUnsynced) return;
  file_.write_back();
  unsynced_ = 0;
}

FileWriter& SafetensorsWriter::finish() {
  for (const Cursor& cursor : cursors_) {
    if (cursor.next != cursor.end) throw Error("[safetensors] a tensor is not full");
  }
  file_.write_at(0, header_.data(), header_.size());
  return file_;
}

SafetensorsReader::SafetensorsReader(const Path& path, MappedFile::Fetch fetch)
    : path_(path), file_(path, fetch) {
  // Outside the `try`, since a failure to fetch is no damage.
  uint64_t length = 0;
  file_.fetch(0, sizeof(length));
  file_.text().copy(reinterpret_cast<char*>(&length), sizeof(length));
  file_.fetch(sizeof(length), std::min(length, limits::kHeaderBytes));
  try {
    parse();
  } catch (const std::exception& error) {
    throw InputError("{} is damaged: {}", path.string(), reason_of(error));
  }
}

void SafetensorsReader::parse() {
  const std::span<const std::byte> bytes = file_.bytes();
  uint64_t length = 0;
  if (bytes.size() < sizeof(length)) throw Error("it is cut short");
  std::memcpy(&length, bytes.data(), sizeof(length));
  if (length > bytes.size() - sizeof(length)) throw Error("its header does not fit in it");
  if (length > limits::kHeaderBytes) {
    throw Error("its header has {} bytes; the limit is {}", length, limits::kHeaderBytes);
  }
  const std::span<const std::byte> data = bytes.subspan(sizeof(length) + length);
  header_ = file_.text().substr(0, sizeof(length) + length);
  const Json header = parse_json(header_.substr(sizeof(length)));
  if (!header.is_object()) throw Error("its header is not a JSON object");

  for (const auto& [name, value] : header.items()) {
    if (name == kMetadataKey) {
      metadata_ = value.get<Metadata>();
      continue;
    }
    const auto type = value.at("dtype").get<std::string>();
    const DType dtype = type == name_of(DType::kU64) ? DType::kU64 : DType::kF32;
    if (type != name_of(dtype)) throw Error("{} has the type {}", quote(name), quote(type));
    const Shape shape = whole_numbers(value.at("shape"));
    const uint64_t first = whole_number(value.at("data_offsets").at(0));
    const uint64_t end = whole_number(value.at("data_offsets").at(1));
    if (first > end || end > data.size() || element_count(shape) > data.size() ||
        end - first != element_count(shape) * width(dtype) ||
        (length + first) % width(dtype) != 0) {
      throw Error("{} does not fit its place", quote(name));
    }
    tensors_[name] = {dtype, shape, data.data() + first};
  }
}

const SafetensorsReader::Entry& SafetensorsReader::entry(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) throw InputError("{} has no tensor {}", path_.string(), quote(name));
  return found->second;
}

const std::byte* SafetensorsReader::data(const std::string& name, DType dtype) const {
  if (entry(name).dtype != dtype) {
    throw InputError("{}: {} is not of type {}", path_.string(), quote(name), name_of(dtype));
  }
  return bytes(name).data();
}

std::vector<std::string> SafetensorsReader::names() const {
  std::vector<std::string> names;
  names.reserve(tensors_.size());
  for (const auto& tensor : tensors_) names.push_back(tensor.first);
  return names;
}

const Shape& SafetensorsReader::shape(const std::string& name) const { return entry(name).shape; }

std::span<const std::byte> SafetensorsReader::bytes(const std::string& name) const {
  const Entry& tensor = entry(name);
  const size_t size = element_count(tensor.shape) * width(tensor.dtype);
  file_.fetch(tensor.data - file_.bytes().data(), size);
  return {tensor.data, size};
}

std::span<const float> SafetensorsReader::floats(const std::string& name) const {
  return {reinterpret_cast<const float*>(data(name, DType::kF32)), element_count(shape(name))};
}

std::span<const uint64_t> SafetensorsReader::ids(const std::string& name) const {
  return {reinterpret_cast<const uint64_t*>(data(name, DType::kU64)), element_count(shape(name))};
}

}  // namespace oarlock
