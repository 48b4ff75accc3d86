#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <random>
#include <sstream>
#include <system_error>

#include "common/core/error.h"
#include "common/core/limits.h"
#include "common/core/storage/storage.h"
#include "common/core/text.h"
#include "worker/data/cache_file.h"
#include "worker/data/class_names.h"
#include "worker/data/dataset.h"
#include "worker/data/file_patterns.h"
#include "worker/data/fit.h"
#include "worker/data/held_out.h"
#include "worker/data/quoting.h"
#include "worker/data/readers.h"
#include "worker/data/task_survey.h"

namespace oarlock {
namespace {

// A file's size, inode, and times of modification and of change. Copies and archives keep a size
// and a modification time through new content, but no program can set the time of change. In an
// object store it is the size and the version.
using FileStamp = std::array<int64_t, 6>;

FileStamp stamp_of(const Path& path) {
  if (is_pipe(path)) return {};
  if (is_url(path)) {
    const std::optional<FileInfo> info = file_info(path);
    if (!info) throw InputError("cannot read {}: there is no such file", path.string());
    return {static_cast<int64_t>(info->bytes), static_cast<int64_t>(hash_text(info->version))};
  }
  struct stat info {};
  if (stat(path.c_str(), &info) != 0) {
    throw InputError("cannot read {}: {}", path.string(), system_reason());
  }
  if (!S_ISREG(info.st_mode)) throw InputError("cannot read {}: not a plain file", path.string());
  return {info.st_size,        static_cast<int64_t>(info.st_ino),
          info.st_mtim.tv_sec, info.st_mtim.tv_nsec,
          info.st_ctim.tv_sec, info.st_ctim.tv_nsec};
}

// Hashes all that a cache's content depends on. Every part goes in with its size or kind, so
// different requests never give the same bytes.
class CacheKey {
 public:
  explicit CacheKey(const CacheRequest& request) : pipes_(*request.files.pipes) {
    // Naming every field stops the build when an option is added and not hashed.
    const auto& [format, header, delimiter, comment, missing, label, dense, sparse, tokens, window,
                 vocabulary, label_kind, positive, classes, scale, transform, buckets, weight,
                 columns, max_bad_rows, automatic, encoding, quotes, decimal, class_names, tasks,
                 unlabelled, only] = request.options;
    add_all(kCacheVersion, format, header, delimiter, comment, missing, label, dense, sparse,
            tokens, window, vocabulary, label_kind, positive, classes, scale, transform, buckets,
            weight, columns, max_bad_rows, automatic, encoding, quotes, decimal, class_names,
            request.labels, request.keep, request.valid_fraction, request.held_out,
            request.schema != nullptr ? schema_to_text(*request.schema) : "", request.files.files);
    add_all(tasks, unlabelled, only, request.valid_by, request.valid_from);
    const bool inherits = request.schema == nullptr && request.inherited != nullptr;
    add(inherits ? schema_to_text(*request.inherited) : "");
    add(request.validates && !request.held_out);
    if (request.labels && format == DataFormat::kIdx) add(request.files.label_files);
  }

  Path path_in(const Path& folder) const { return folder / (to_hex(hasher_.digest()) + ".cache"); }
  uint64_t input_bytes() const { return input_bytes_; }

  // Rows that were parsed while their file was being written must not be kept.
  void require_unchanged_files() const {
    for (const auto& [path, stamp] : stamps_) {
      if (stamp_of(path) == stamp) continue;
      throw InputError("{} changed while it was read; run the command again once it is written",
                       path.string());
    }
  }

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
                 table, pool, whole, type, missing, length, time_format, query] = options;
    add_all(name, transform, buckets, boundaries, split, weight_separator, weights, max_length,
            table, pool, whole, type, missing, length, time_format, query);
  }
  // A task's weight has no part in its labels.
  void add(const TaskOptions& options) {
    const auto& [name, label, kind, positive, classes, class_names, given, weight] = options;
    add_all(name, label, kind, positive, classes, class_names, given);
  }
  void add(const Path& path) {
    const FileStamp& stamp = stamps_.emplace_back(path, stamp_of(path)).second;
    if (is_pipe(path)) {
      // Nothing tells what a pipe will bring, so no earlier cache may stand for it.
      std::random_device random;
      if (pipes_.token == 0) pipes_.token = uint64_t{random()} << 32 | random();
      add(pipes_.token);
    }
    // The name as it is given holds the file's ending and its partitions.
    add(recorded_path(path).string());
    for (const int64_t part : stamp) add(part);
    input_bytes_ += stamp[0];
  }

  PipeCopies& pipes_;
  std::vector<std::pair<Path, FileStamp>> stamps_;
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
  if (!request.keep.empty() && !is_table(options.format)) {
    throw InputError("{}: only delimited text, Parquet and JSON lines have columns to keep",
                     request.keep_key(0));
  }
  if (options.transform == Transform::kBucket && !is_table(options.format)) {
    throw InputError(
        "data.transform: \"bucket\" is for the columns of delimited text, Parquet and JSON lines");
  }
  const bool text = options.format == DataFormat::kText;
  if (request.schema != nullptr && request.schema->is_text() != text) {
    throw InputError("data.format: the model was {}trained on the text format", text ? "not " : "");
  }
  if (!(request.valid_fraction >= 0 && request.valid_fraction < 1)) {
    throw InputError("data.valid_fraction: it must be at least 0 and below 1");
  }
  if (request.held_out && !request.holds_out()) {
    throw InputError("data.valid_fraction: it is 0, so nothing is held out");
  }
  if (request.held_out && request.schema == nullptr) {
    throw Error("the held-out part needs the schema of the training part");
  }
}

// The warnings of the cache at `path`, which may be none; or nothing if it cannot be used.
std::optional<std::string> reuse(const Path& path, ThreadPool& pool,
                                 const std::function<void(double)>& progress) {
  std::optional<CacheFile> cache;
  try {
    cache.emplace(path);
  } catch (const Error&) {
    return std::nullopt;
  }
  if (!cache->rows_are_sound(pool, progress)) return std::nullopt;
  return cache->warning;
}

// Checks that data.positive matches some label. If it matches none, throws InputError or, where the
// rows could simply all be negative, returns a warning. Returns an empty text if all is well.
std::string check_positive(const CacheRequest& request, const LabelNotes& labels) {
  if (!request.labels || request.options.positive.empty() || labels.largest > 0) return "";
  const std::vector<Path>& files = request.files.files;
  std::string message = fmt::format(
      "data.positive: no label in {}{} is listed there; the first one is {}", files[0].string(),
      files.size() > 1 ? " or the files after it" : "", quote(labels.other));
  // Held-out rows come from the training files, so their labels are spelled alike.
  const bool misspelled =
      request.validates || (labels.several_others && request.rules() != ReadingRules::kVerbatim);
  if (request.schema == nullptr || (misspelled && !request.held_out)) {
    throw InputError("{}", message);
  }
  return message + "\n";
}

// Adds `more` to the rows that were skipped. Throws InputError once they are more than `most`.
void add_bad_rows(BadRows& bad, const BadRows& more, uint64_t most) {
  bad.add(more);
  if (bad.count <= most) return;
  throw InputError("data.max_bad_rows: more than {} rows are bad; the first is {}", most,
                   bad.causes[0]);
}

std::string report_bad_rows(const BadRows& bad) {
  if (bad.count == 0) return "";
  std::string lines = fmt::format("skipped {} bad row{}, as data.max_bad_rows allows\n", bad.count,
                                  bad.count == 1 ? "" : "s");
  for (const std::string& cause : bad.causes) lines += fmt::format("skipped {}\n", cause);
  return lines;
}

Permissions cache_permissions(const CacheRequest& request) {
  return permissions_from(request.files.files, request.folder) &
         permissions_from(request.files.label_files, request.folder) &
         permissions_from(request.schema_sources, request.folder);
}

// Writes one cache and, for training files, fits the schema on its rows.
class Builder {
 public:
  Builder(const CacheRequest& request, const Path& path, Schema& schema)
      : request_(request),
        schema_(schema),
        writer_(path, cache_permissions(request)),
        fit_(request.options, schema, request.inherited),
        tasks_(request) {}

  void add(const RecordBlock& block) {
    writer_.add(block);
    labels.add(block.labels);
    tasks_.add(block);
    if (request_.schema == nullptr) fit_.add(block);
  }

  // Completes the schema.
  void fit() {
    if (request_.schema != nullptr) return;
    fit_.finish();
    tasks_.check(schema_);  // A label that `positive` misses is the cause of other faults.
    tasks_.fit(schema_);
    const DataOptions& options = request_.options;
    if (schema_.next_token || options.label_kind != LabelKind::kClass) return;
    if (!schema_.class_names.empty()) return void(schema_.classes = schema_.class_names.size());
    // These files may lack a class that the inherited model knows.
    const size_t known = request_.inherited != nullptr ? request_.inherited->classes : 0;
    schema_.classes = options.classes > 0
                          ? options.classes
                          : std::max(known, static_cast<size_t>(labels.largest) + 1);
  }

  // Returns the cache's warnings.
  std::string commit(const BadRows& bad) {
    // The training part reports the skipped rows of the held-out part too.
    std::string warnings = request_.held_out ? "" : report_bad_rows(bad);
    warnings += check_positive(request_, labels) + tasks_.check(schema_);
    writer_.commit(schema_, warnings);
    return warnings;
  }

  LabelNotes labels;

 private:
  const CacheRequest& request_;
  Schema& schema_;
  CacheWriter writer_;
  TransformFit fit_;
  TaskSurvey tasks_;
};

using Advance = std::function<void(uint64_t)>;

uint64_t first_held_out_row(const CacheRequest& request, const Spool& spool) {
  const uint64_t cut = held_out_start(request.valid_fraction, spool.rows());
  if (cut == 0 || cut == spool.rows()) {
    throw InputError("data.valid_fraction: {} of {} rows leaves no row to {} on",
                     request.valid_fraction, spool.rows(), cut == 0 ? "train" : "validate");
  }
  return cut;
}

double first_held_out_time(const CacheRequest& request, Spool& spool) {
  return request.valid_from ? *request.valid_from
                            : spool.sorted_time(first_held_out_row(request, spool));
}

// Gives `builder` the spooled rows of the part that the request asks for: training or held out.
void add_side(const CacheRequest& request, const Schema& schema, Spool& spool,
              const Advance& advance, Builder& builder) {
  const std::optional<double> from = request.valid_by ? schema.held_out_from : std::nullopt;
  const uint64_t cut = from ? 0 : first_held_out_row(request, spool);
  const auto is_chosen = [&](uint64_t row, double time) {
    return (from ? time >= *from : row >= cut) == request.held_out;
  };
  const uint64_t rows = spool.replay(is_chosen, [&](const RecordBlock& block) {
    builder.add(block);
    advance(0);
  });
  if (!from || (rows > 0 && rows < spool.rows())) return;
  throw InputError(
      "{}: the column of data.valid_by runs from {} to {}, so holding out the rows from {} on "
      "leaves none to {} on",
      request.valid_from ? "data.valid_from" : "data.valid_fraction", spool.sorted_time(0),
      spool.sorted_time(spool.rows() - 1), *from,
      (rows == 0) == request.held_out ? "validate" : "train");
}

// Builds the held-out part's cache, which the caller will ask for next, while the parsed rows are
// at hand.
void build_held_out(CacheRequest request, const CacheKey& parsed, Schema& schema, Spool& spool,
                    const Advance& advance, const LabelNotes& all) {
  request.schema = &schema;
  request.held_out = true;
  Builder builder(request, CacheKey(request).path_in(request.folder), schema);
  parsed.require_unchanged_files();  // A changed file would put old rows under a new cache key.
  builder.labels.other = all.other;
  add_side(request, schema, spool, advance, builder);
  if (schema.classes > 0 && builder.labels.largest >= static_cast<float>(schema.classes)) {
    throw InputError(
        "data.valid_fraction: the held-out rows have the class {}, and the others only 0 to {}; "
        "shuffle the rows or, if the class is rare, set model.classes",
        builder.labels.largest, schema.classes - 1);
  }
  builder.commit({});
}

// Returns the cache's warnings. `reading` is `request` with what has been found out about its
// files.
std::string build(const CacheRequest& request, CacheRequest reading, const CacheKey& key,
                  ThreadPool& pool, const Advance& advance) {
  const FlushSubnormals flush;  // The pool's threads flush too, so no value depends on its thread.
  const DataOptions& options = request.options;
  Schema schema = request.schema == nullptr ? Schema() : *request.schema;
  schema.rules = request.rules();
  if (request.schema == nullptr && schema.rules != ReadingRules::kVerbatim) {
    schema.scale = options.scale;
    if (is_table(options.format) && options.missing != DataOptions().missing)
      schema.missing = options.missing;
  }
  Builder builder(request, key.path_in(request.folder), schema);
  // The text reader holds out rows by itself, because the vocabulary depends on where the cut is.
  std::optional<Spool> spool;
  if (request.holds_out() && options.format != DataFormat::kText) {
    spool.emplace(request.folder);
  }
  BadRows bad;
  LabelNotes all;
  std::vector<IdNotes> ids;
  const auto add = [&](const RecordBlock& block) {
    add_bad_rows(bad, block.bad, options.max_bad_rows);
    all.add(block.labels);
    add_id_notes(ids, block.ids);
    spool ? spool->add(block) : builder.add(block);
  };
  // Without labels no row is skipped, because predictions are matched to rows by position alone.
  const bool skips = request.labels && options.max_bad_rows > 0;
  try {
    const RecordSink sink{add, advance, skips};
    if (request.schema == nullptr) {
      schema.class_names = reading.options.class_names = find_class_names(reading, sink, pool);
    }
    read_records(reading, schema, sink, pool);
  } catch (const InputError&) {
    key.require_unchanged_files();  // If a file has changed, report that rather than a bad row.
    throw;
  }
  key.require_unchanged_files();
  resolve_id_notes(ids, schema);
  builder.labels.other = all.other;
  if (spool && request.valid_by && request.schema == nullptr)
    schema.held_out_from = first_held_out_time(request, *spool);
  if (spool) add_side(request, schema, *spool, advance, builder);
  builder.fit();
  if (spool && request.schema == nullptr)
    build_held_out(request, key, schema, *spool, advance, all);
  return builder.commit(bad);
}

}  // namespace

Path build_cache(const CacheRequest& request, ThreadPool& pool) {
  check_request(request);
  const CacheKey key(request);
  Path path = key.path_in(request.folder);
  const uint64_t total = key.input_bytes();
  const auto report = [&](uint64_t done) {
    if (request.progress) request.progress(std::min(done, total), total);
  };

  std::optional<std::string> warning = reuse(path, pool, [&](double share) {
    report(static_cast<uint64_t>(share * static_cast<double>(total)));
  });
  if (!warning) {
    std::error_code error;
    std::filesystem::create_directories(request.folder, error);
    if (error) {
      throw InputError("cannot create the cache folder {}: {}", request.folder.string(),
                       error.message());
    }
    with_found_quoting(request, [&](const CacheRequest& quoted) {
      uint64_t done = 0;
      warning = build(request, quoted, key, pool, [&](uint64_t bytes) { report(done += bytes); });
    });
  } else if (request.reused) {
    request.reused();
  }
  std::istringstream lines(*warning);
  for (std::string line; request.warn && std::getline(lines, line);) request.warn(line);
  return path;
}

}  // namespace oarlock
