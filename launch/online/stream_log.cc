#include "launch/online/stream_log.h"

#include <fstream>
#include <sstream>

#include "common/formats/checked_json.h"
#include "launch/run/setup.h"

namespace oarlock {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StreamFile, name, bytes, hash, inode, born, changed, skip, rows)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StreamSegment, step, rows)

namespace {

constexpr const char* kStreamFormat = "oarlock-stream";
constexpr int kStreamVersion = 1;
// Only a piece of at least this size may have another after it, and it then grows no more.
constexpr size_t kLogPieceBytes = size_t{1} << 18;

Path log_piece(const Path& run, uint64_t piece) {
  return piece == 0 ? stream_log_path(run)
                    : stream_folder(run) / fmt::format("log-{:06}.jsonl", piece);
}

// A wrong digit would change which rows are trained on, so each line has a checksum of the rest.
std::string line_of(Json json) {
  json["sum"] = fmt::format("{:08x}", static_cast<uint32_t>(hash_text(json.dump())));
  return json.dump() + "\n";
}

Json parse_line(const std::string& line) {
  Json json = parse_json(line);
  json.erase("sum");
  if (line_of(json) != line + "\n") throw Error("its checksum does not match");
  return json;
}

}  // namespace

Path stream_log_path(const Path& run) { return stream_folder(run) / "log.jsonl"; }

void begin_stream_log(const Path& run, const std::vector<StreamFile>& first_files) {
  const Json json = {{"format", kStreamFormat}, {"version", kStreamVersion}, {"fit", first_files}};
  for (const FolderEntry& entry : list_folder(stream_folder(run))) {
    if (entry.name.starts_with("log-")) remove_file(stream_folder(run) / entry.name);
  }
  write_file(stream_log_path(run), line_of(json), Durability::kSurvivesPowerLoss);
}

StreamLogReader::StreamLogReader(const Path& run) : run_(run) {
  if (!open(0))
    throw InputError("cannot read {}: No such file or directory", stream_log_path(run).string());
  try {
    const Json json = parse_line(next_line().value_or(""));
    if (json.at("format") != kStreamFormat) throw Error("it is not a stream's log");
    require_version(path_.string(), version_of(json), kStreamVersion);
    json.at("fit").get_to(first_files_);
  } catch (const NewerFormat&) {
    throw;
  } catch (const std::exception& error) {
    throw InputError("{}:1 is damaged: {}", path_.string(), reason_of(error));
  }
}

// Returns false, and changes nothing, if there is no such piece.
bool StreamLogReader::open(uint64_t piece) {
  const Path path = log_piece(run_, piece);
  std::optional<Storage::Head> head = storage_of(path).head(path, is_url(path) ? SIZE_MAX : 0);
  if (!head) return false;
  remote_ = std::move(*head);
  if (is_url(path)) {
    file_ = std::make_unique<std::istringstream>(remote_.text);
  } else {
    file_ = std::make_unique<std::ifstream>(path);
  }
  if (!*file_) throw InputError("cannot read {}: {}", path.string(), system_reason());
  piece_ = piece;
  path_ = path;
  bytes_ = lines_ = 0;
  return true;
}

std::optional<std::string> StreamLogReader::next_line() {
  std::string line;
  while (!std::getline(*file_, line).good()) {
    if (file_->bad()) throw Error("cannot read {}: {}", path_.string(), system_reason());
    if (bytes_ < kLogPieceBytes || !open(piece_ + 1)) return std::nullopt;
  }
  bytes_ += line.size() + 1;
  ++lines_;
  return line;
}

std::optional<StreamEntry> StreamLogReader::next() {
  const std::optional<std::string> line = next_line();
  if (!line) return std::nullopt;
  try {
    const Json json = parse_line(*line);
    if (json.contains("step")) return json.get<StreamSegment>();
    return json.get<StreamFile>();
  } catch (const std::exception& error) {
    throw InputError("{}:{} is damaged: {}", path_.string(), lines_, reason_of(error));
  }
}

StreamLogWriter::StreamLogWriter(const Path& run, const StreamLogReader& whole)
    : run_(run),
      piece_(whole.piece_),
      text_(whole.remote_.text.substr(0, whole.bytes_)),
      version_(whole.remote_.info.version) {
  if (is_url(run)) return;
  file_.emplace(whole.path_);
  std::filesystem::resize_file(whole.path_, whole.bytes_);
}

void StreamLogWriter::append(const StreamEntry& entry) {
  const std::string line = std::visit([](const auto& each) { return line_of(each); }, entry);
  if (file_) {
    if (!file_->append(line)) throw Error("{}", file_->problem());
    return;
  }
  if (text_.size() >= kLogPieceBytes) {
    sync();
    ++piece_;
    text_.clear();
    version_ = PutOptions::kAbsent;
  }
  text_ += line;
}

void StreamLogWriter::sync() {
  const Path path = log_piece(run_, piece_);
  if (file_) return sync_path(path);
  const std::optional<std::string> version =
      storage_of(path).put(path, Content::of(text_), {version_});
  if (!version) throw Error("another coordinator has written to {}", path.string());
  version_ = *version;
}

}  // namespace oarlock
