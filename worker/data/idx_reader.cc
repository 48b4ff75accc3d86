#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "common/core/error.h"
#include "common/core/limits.h"
#include "worker/data/input_file.h"
#include "worker/data/numbers.h"
#include "worker/data/readers.h"

namespace oarlock {
namespace {

constexpr size_t kBlockValues = size_t{1} << 18;

enum ElementType : uint8_t {
  kUint8 = 0x08,
  kInt8 = 0x09,
  kInt16 = 0x0b,
  kInt32 = 0x0c,
  kFloat32 = 0x0d,
  kFloat64 = 0x0e,
};

// The size of one element, or 0 for a type that IDX does not have.
size_t element_bytes(uint8_t type) {
  if (type == kUint8 || type == kInt8) return 1;
  if (type == kInt16) return 2;
  if (type == kInt32 || type == kFloat32) return 4;
  return type == kFloat64 ? 8 : 0;
}

uint64_t big_endian(const uint8_t* bytes, size_t size) {
  uint64_t value = 0;
  for (size_t i = 0; i < size; ++i) value = value << 8 | bytes[i];
  return value;
}

// An IDX file as `items` rows of `width` values.
class IdxFile {
 public:
  explicit IdxFile(const Path& path) : file_(path) {
    const std::array<uint8_t, 4> magic = read_word();
    type_ = magic[2];
    element_bytes_ = element_bytes(type_);
    if (magic[0] != 0 || magic[1] != 0 || element_bytes_ == 0 || magic[3] == 0) {
      throw InputError("{} is not an IDX file: its magic number is 0x{:08x}", name(),
                       big_endian(magic.data(), 4));
    }
    items_ = big_endian(read_word().data(), 4);
    for (int dimension = 1; dimension < magic[3]; ++dimension) {
      width_ *= big_endian(read_word().data(), 4);
      if (width_ > limits::kColumns) {
        throw InputError("{}: an item has {} values or more; the limit is {}", name(), width_,
                         limits::kColumns);
      }
    }
    if (items_ == 0 || width_ == 0) throw InputError("{} has no rows: a size is 0", name());
  }

  const std::string& name() const { return file_.name(); }
  uint64_t items() const { return items_; }
  size_t width() const { return width_; }
  bool holds_bytes() const { return type_ == kUint8; }
  uint64_t position() const { return file_.position(); }

  // Makes the next `count` items the ones that `raw` and `value` see.
  void read(size_t count) {
    const size_t item_bytes = width_ * element_bytes_;
    bytes_.resize(count * item_bytes);
    const size_t got = file_.read(bytes_.data(), bytes_.size());
    done_ += got / item_bytes;
    if (got < bytes_.size()) {
      throw InputError("{} is cut short: it has {} of the {} items that its header promises",
                       name(), done_, items_);
    }
    if (char extra = 0; done_ == items_ && file_.read(&extra, 1) > 0) {
      throw InputError("{} is too long: it goes on after the {} items that its header promises",
                       name(), items_);
    }
  }

  const uint8_t* raw(size_t item) const { return &bytes_[item * width_ * element_bytes_]; }

  double value(size_t item, size_t column) const {
    const uint64_t bits = big_endian(raw(item) + column * element_bytes_, element_bytes_);
    if (type_ == kInt8) return static_cast<int8_t>(bits);
    if (type_ == kInt16) return static_cast<int16_t>(bits);
    if (type_ == kInt32) return static_cast<int32_t>(bits);
    if (type_ == kFloat32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
    return type_ == kFloat64 ? std::bit_cast<double>(bits) : static_cast<double>(bits);
  }

 private:
  std::array<uint8_t, 4> read_word() {
    std::array<uint8_t, 4> word{};
    if (file_.read(word.data(), word.size()) < word.size()) {
      throw InputError("{} is empty or cut short: it has no whole IDX header", name());
    }
    return word;
  }

  InputFile file_;
  uint8_t type_ = 0;
  size_t element_bytes_ = 0;
  uint64_t items_ = 0;
  size_t width_ = 1;
  uint64_t done_ = 0;
  Buffer<uint8_t> bytes_;
};

void check_pair(const IdxFile& data, const IdxFile& labels) {
  if (labels.width() != 1) {
    throw InputError("{} is no label file: its items have {} values each, not 1", labels.name(),
                     labels.width());
  }
  if (labels.items() != data.items()) {
    throw InputError("{} has {} items, but {} has {} labels", data.name(), data.items(),
                     labels.name(), labels.items());
  }
}

// Passes the items of `data` to the sink, with their `labels`, which may be null. Messages count
// items from 0.
void read_pair(const CacheRequest& request, const RecordLayout& layout, IdxFile& data,
               IdxFile* labels, const RecordSink& sink) {
  const LabelParser parser(request);
  RecordBlock block{.layout = layout};
  uint64_t reported = 0;
  for (uint64_t first = 0; first < data.items(); first += block.ends.size()) {
    const size_t count = std::min<uint64_t>(kBlockValues / data.width(), data.items() - first);
    data.read(count);
    if (labels != nullptr) labels->read(count);
    block.bytes.clear();
    block.ends.clear();
    block.raw.clear();
    for (size_t i = 0; i < count; ++i) {
      float label = 0;
      try {
        if (labels != nullptr) {
          label = parser.parse(fmt::to_string(labels->value(i, 0)), 0, first + i + 1, block.labels);
          if (block.labels.mixed_line() != 0) throw BadField{0, std::string(kMixedLabels)};
        }
      } catch (const BadField& bad) {
        throw InputError("{}: item {}: {}", labels->name(), first + i, bad.what);
      }
      char* out = store(block.extend(layout.singles_offset()), label);
      try {
        if (layout.dense_bytes == 1) {
          std::memcpy(out, data.raw(i), layout.dense);
        } else {
          for (size_t column = 0; column < layout.dense; ++column) {
            out = store(out, prepare_value(data.value(i, column), request.options, column));
          }
        }
      } catch (const BadField& bad) {
        throw InputError("{}: item {}: column {}: {}", data.name(), first + i, bad.column,
                         bad.what);
      }
      block.end_record();
      if (block.raw.size() < sink.raw_rows) {
        auto& values = block.raw.emplace_back()["dense"].emplace<std::vector<float>>(layout.dense);
        for (size_t j = 0; j < values.size(); ++j) values[j] = static_cast<float>(data.value(i, j));
      }
    }
    sink.add(block);
    const uint64_t position =
        std::max(reported, data.position() + (labels != nullptr ? labels->position() : 0));
    sink.advance(position - std::exchange(reported, position));
  }
}

}  // namespace

void read_idx(const CacheRequest& request, Schema& schema, const RecordSink& sink) {
  const DataFiles& files = request.files;
  const bool training = request.schema == nullptr;
  if (request.labels && files.label_files.size() != files.files.size()) {
    throw InputError("data.{}_labels: each IDX file needs one label file, but {} have {}",
                     training ? "train" : "valid", files.files.size(), files.label_files.size());
  }
  if (!schema.sparse_names.empty()) {
    throw InputError("data.format: the model was not trained on IDX files");
  }

  bool bytes = true;
  for (const Path& path : files.files) {
    const IdxFile data(path);
    if (training && schema.dense_width == 0) schema.dense_width = data.width();
    if (data.width() != schema.dense_width) {
      throw InputError("{}: an item has {} values, but those of {} have {}", data.name(),
                       data.width(), training ? files.files[0].string() : "the training files",
                       schema.dense_width);
    }
    bytes = bytes && data.holds_bytes();
  }
  RecordLayout layout{.dense = static_cast<uint32_t>(schema.dense_width)};
  if (bytes) {
    layout.dense_bytes = 1;
    layout.log1p_bytes = request.options.transform == Transform::kLog1p;
    layout.byte_scale = request.options.scale;
    try {
      byte_values(layout);
    } catch (const BadField& bad) {
      throw InputError("data.scale: {}", bad.what);
    }
  }

  for (size_t i = 0; i < files.files.size(); ++i) {
    IdxFile data(files.files[i]);
    std::optional<IdxFile> labels;
    if (request.labels) check_pair(data, labels.emplace(files.label_files[i]));
    read_pair(request, layout, data, labels ? &*labels : nullptr, sink);
  }
}

}  // namespace oarlock
