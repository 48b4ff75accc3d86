#include "common/formats/run_file.h"

#include "common/core/file_reader.h"
#include "common/core/limits.h"
#include "common/core/storage/storage.h"
#include "common/formats/checked_json.h"

namespace oarlock {

Path setup_path(const Path& run) { return run / "run.json"; }

void read_json_file(const Path& file, const std::function<void(const Json&)>& read) {
  const std::string text = read_file(file, limits::kHeaderBytes);
  bool parsed = false;
  try {
    const Json json = parse_json(text);
    parsed = true;
    read(json);
  } catch (const Json::exception& error) {
    throw InputError("{} is damaged: {}", file.string(), reason_of(error));
  } catch (const InputError& error) {
    if (parsed) throw;
    throw InputError("{} is damaged: {}", file.string(), error.what());
  }
}

void read_run_file(const Path& file, const std::function<void(const Json&)>& read) {
  read_json_file(file, [&](const Json& json) {
    require_version(file.string(), version_of(json), kRunFileVersion);
    read(json);
  });
}

void refuse_long_lines(const Path& path) {
  if (file_info(path).value_or(FileInfo()).bytes <= limits::kLineBytes) return;
  const FileReader file(path);
  // A line past the limit leaves the piece that starts with it without a line end.
  std::string piece(limits::kLineBytes + 1, '\0');
  for (uint64_t start = 0; file.size() - start >= piece.size();) {
    file.read_at(start, piece.data(), piece.size());
    const size_t end = piece.rfind('\n');
    if (end == std::string::npos) {
      throw InputError("{} is damaged: the line at byte {} passes the limit of {} bytes; remove it",
                       path.string(), start, limits::kLineBytes);
    }
    start += end + 1;
  }
}

}  // namespace oarlock
