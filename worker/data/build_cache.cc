#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <system_error>

#include "common/core/error.h"
#include "common/core/limits.h"
#include "common/core/text.h"
#include "worker/data/cache_file.h"
#include "worker/data/dataset.h"
#include "worker/data/fit.h"
#include "worker/data/readers.h"

namespace oarlock {
namespace {

// Hashes all that a cache's content depends on. Every part goes in with its size or kind, so
// different requests never give the same bytes.
class CacheKey {
 public:
  explicit CacheKey(const CacheRequest& request) {
    // Naming every field stops the build when an option is added and not hashed.
    const auto& [format, header, delimiter, comment, missing, label, dense, sparse, tokens, window,
                 vocabulary, label_kind, positive, classes, scale, transform, buckets, weight,
                 columns, max_bad_rows] = request.options;
    add_all(kCacheVersion, format, header, delimiter, comment, missing, label, dense, sparse,
            tokens, window, vocabulary, label_kind, positive, classes, scale, transform, buckets,
            weight, columns, max_bad_rows, request.labels, request.keep, request.valid_fraction,
            request.held_out, request.schema != nullptr ? schema_to_text(*request.schema) : "",
            request.files.files);
    const bool inherits = request.schema == nullptr && request.inherited != nullptr;
    add(inherits ? schema_to_text(*request.inherited) : "");
    if (request.labels && format == DataFormat::kIdx) add(request.files.label_files);
  }

  std::string hex() const { return to_hex(hasher_.digest()); }
  uint64_t input_bytes() const { return input_bytes_; }

 private:
  template <typename... Parts>
  void add_all(const Parts&... parts) {
    (add(parts), ...);
  }
  template <typename T, typename = std::enable_if_t<std::is_scalar_v<T>>>
  void add(T value) {
    hasher_.add(&value, sizeof(value));
  }
  template <typename T>
  void add(const std::optional<T>& value) {
    add(value.has_value());
    if (value) add(*value);
  }
  template <typename T>
  void add(const std::vector<T>& values) {
    add(values.size());
    for (const T& value : values) add(value);
  }
  void add(const std::string& text) {
    add(text.size());
    hasher_.add(text.data(), text.size());
  }
  void add(const ColumnSpec& spec) {
    add(spec.index());
    std::visit([this](const auto& value) { this->add(value); }, spec);
  }
  void add(const ColumnOptions& options) {
    const auto& [name, transform, buckets, boundaries, split, weight_separator, weights, max_length,
                 table, pool] = options;
    add_all(name, transform, buckets, boundaries, split, weight_separator, weights, max_length,
            table, pool);
  }
  void add(const Path& path) {
    struct stat info {};
    if (stat(path.c_str(), &info) != 0) {
      throw InputError("cannot read {}: {}", path.string(), system_reason());
    }
    if (!S_ISREG(info.st_mode)) throw InputError("cannot read {}: not a plain file", path.string());
    add_all(std::filesystem::canonical(path).string(), info.st_size, info.st_mtim.tv_sec,
            info.st_mtim.tv_nsec);
    input_bytes_ += info.st_size;
  }

  Hasher hasher_;
  uint64_t input_bytes_ = 0;
};

void check_request(const CacheRequest& request) {
  const DataOptions& options = request.options;
  if (request.files.files.empty()) {
    throw InputError("data.{}: no file is given", request.schema == nullptr ? "train" : "valid");
  }
  if (!std::isfinite(options.scale)) throw InputError("data.scale: it must be a finite number");
  if (!options.positive.empty() && options.label_kind != LabelKind::kBinary) {
    throw InputError("data.positive: only the logistic loss has positive labels");
  }
  if (options.classes > limits::kClasses) {
    throw InputError("model.classes: the limit is {}", limits::kClasses);
  }
  if (!request.keep.empty() && options.format != DataFormat::kCsv) {
    throw InputError("--keep: only delimited text has columns to keep");
  }
  const bool text = options.format == DataFormat::kText;
  if (request.schema != nullptr && request.schema->is_text() != text) {
    throw InputError("data.format: the model was {}trained on the text format", text ? "not " : "");
  }
  if (!(request.valid_fraction >= 0 && request.valid_fraction < 1)) {
    throw InputError("data.valid_fraction: it must be at least 0 and below 1");
  }
  if (request.valid_fraction > 0 && !text) {
    throw InputError("data.valid_fraction: only the text format can be cut; use data.valid");
  }
  if (request.held_out && request.valid_fraction == 0) {
    throw InputError("data.valid_fraction: it is 0, so nothing is held out");
  }
  if (request.held_out && request.schema == nullptr) {
    throw Error("the held-out part needs the schema of the training part");
  }
}

// The warning of the cache at `path`, which may be empty; or nothing if it cannot be used.
std::optional<std::string> reuse(const Path& path, const std::function<void(double)>& progress) {
  std::optional<CacheFile> cache;
  try {
    cache.emplace(path);
  } catch (const Error&) {
    return std::nullopt;
  }
  if (!cache->rows_are_sound(progress)) return std::nullopt;
  return cache->warning;
}

// Throws for training files; for others it returns a warning. Empty if all is well.
std::string check_positive(const CacheRequest& request, const LabelNotes& labels) {
  if (!request.labels || request.options.positive.empty() || labels.largest > 0) return "";
  const std::vector<Path>& files = request.files.files;
  std::string message = fmt::format(
      "data.positive: no label in {}{} is listed there; the first one is {}", files[0].string(),
      files.size() > 1 ? " or the files after it" : "", quote(labels.other));
  if (request.schema == nullptr) throw InputError("{}", message);
  return message;
}

// Returns the cache's warning.
std::string build(const CacheRequest& request, const Path& path, ThreadPool& pool,
                  const std::function<void(uint64_t)>& advance) {
  const FlushSubnormals flush;  // As on the pool, so no value depends on its thread.
  const DataOptions& options = request.options;
  const bool training = request.schema == nullptr;
  const bool fitting = training && (options.transform == Transform::kStandardize ||
                                    options.transform == Transform::kRange);
  Schema schema = training ? Schema() : *request.schema;
  CacheWriter writer(path);
  TransformFit fit;
  LabelNotes labels;
  const auto add = [&](const RecordBlock& block) {
    writer.add(block);
    labels.add(block.labels);
    if (fitting) fit.add(block);
  };
  const RecordSink sink{add, advance};
  read_records(request, schema, sink, pool);

  if (fitting) fit.finish(options.transform, schema);
  if (training && !schema.next_token && options.label_kind == LabelKind::kClass) {
    schema.classes = std::max(options.classes, static_cast<size_t>(labels.largest) + 1);
  }
  std::string warning = check_positive(request, labels);
  writer.commit(schema, warning);
  return warning;
}

}  // namespace

void read_records(const CacheRequest& request, Schema& schema, const RecordSink& sink,
                  ThreadPool& pool) {
  const DataFormat format = request.options.format;
  if (is_table(format)) read_tables(request, schema, sink, pool);
  if (format == DataFormat::kLibsvm) read_libsvm(request, schema, sink, pool);
  if (format == DataFormat::kIdx) read_idx(request, schema, sink);
  if (format == DataFormat::kText) read_text(request, schema, sink, pool);
}

Path build_cache(const CacheRequest& request, ThreadPool& pool) {
  check_request(request);
  const CacheKey key(request);
  Path path = request.folder / (key.hex() + ".cache");
  const uint64_t total = key.input_bytes();
  const auto report = [&](uint64_t done) {
    if (request.progress) request.progress(std::min(done, total), total);
  };

  std::optional<std::string> warning = reuse(path, [&](double share) {
    report(static_cast<uint64_t>(share * static_cast<double>(total)));
  });
  if (!warning) {
    std::error_code error;
    std::filesystem::create_directories(request.folder, error);
    if (error) {
      throw InputError("cannot create the cache folder {}: {}", request.folder.string(),
                       error.message());
    }
    uint64_t done = 0;
    warning = build(request, path, pool, [&](uint64_t bytes) { report(done += bytes); });
  }
  if (!warning->empty() && request.warn) request.warn(*warning);
  return path;
}

}  // namespace oarlock
