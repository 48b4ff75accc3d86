#include "launch/online/pipe_spool.h"

#include <poll.h>

#include <charconv>

#include "common/core/storage/storage.h"
#include "launch/run/setup.h"
#include "worker/data/compression.h"
#include "worker/data/source.h"

namespace oarlock {
namespace {

// Rows are written this soon after they come, or once there are this many bytes of them.
constexpr Millis kSpoolDelay{100};
constexpr size_t kSpoolFileBytes = size_t{1} << 24;

}  // namespace

Path spool_folder(const Path& run) { return stream_folder(run) / "spool"; }

PipeSpool::PipeSpool(const Path& pipe, Path folder, const DataOptions& options)
    : name_(pipe),
      folder_(std::move(folder)),
      is_named_(name_ != kStandardInput && !name_.starts_with("/dev/fd/") &&
                !name_.starts_with("/proc/")),
      has_header_(options.format == DataFormat::kCsv && options.header),
      has_quotes_(options.format == DataFormat::kCsv && options.quotes != Quoting::kNone),
      comment_(options.comment),
      ending_(kFormatNames[static_cast<size_t>(options.format)]) {
  if (options.format == DataFormat::kParquet)
    throw InputError("data.follow: a pipe must have lines of text, and Parquet has none");
  make_folder(folder_);
  limit_permissions(folder_, Permissions::owner_all);
  for (const FolderEntry& entry : list_folder(folder_)) {
    const std::string& name = entry.name;
    uint64_t number = 0;
    std::from_chars(name.data(), name.data() + name.size(), number);
    files_ = std::max(files_, number);
  }
  repeated_.emplace(folder_, ending_, files_);
  pipe_ = open_pipe(pipe);
  thread_ = std::thread([this] {
    try {
      run();
    } catch (const std::exception&) {
      failure_ = std::current_exception();
    }
    ended_ = true;
  });
}

PipeSpool::~PipeSpool() {
  closing_ = true;
  thread_.join();
  close(pipe_);
}

bool PipeSpool::has_ended() const {
  if (ended_ && failure_) std::rethrow_exception(failure_);
  return ended_;
}

void PipeSpool::run() {
  constexpr Millis kPause{25};
  std::string chunk(size_t{1} << 16, '\0');
  Millis due{0};
  for (bool is_first = true; !closing_;) {
    pollfd waited{paused_ ? -1 : pipe_, POLLIN};
    const bool readable = poll(&waited, 1, static_cast<int>(kPause.count())) > 0;
    const ssize_t size = readable ? read(pipe_, chunk.data(), chunk.size()) : -1;
    if (readable && size < 0 && errno != EAGAIN && errno != EINTR)
      throw Error("cannot read {}: {}", name_, system_reason());
    if (rows_.empty()) due = steady_now() + kSpoolDelay;
    if (size > 0) {
      rest_.append(chunk, 0, size);
      if (std::exchange(is_first, false) &&
          (find_compression(rest_) != nullptr || rest_.find('\0') != std::string::npos)) {
        throw InputError(
            "{}: a followed pipe must have plain lines of text; unpack or convert "
            "them before the pipe",
            name_);
      }
      take_rows();
    } else if (size == 0) {
      if (!rest_.empty()) take_row(std::exchange(rest_, "") + "\n");
      if (!is_first) repeated_->finish(rows_);
      scanned_ = 0;
      in_quotes_ = false;
      if (!is_named_) break;
      std::this_thread::sleep_for(kPause);
    }
    if (rows_.size() >= kSpoolFileBytes || steady_now() >= due) write_rows();
  }
  write_rows();
}

// A quoted field may hold newlines. A quote opens one only at the field's start, or as the second
// of a pair within it, so that a stray one, as in 5" disk, does not hold up the rows after it.
void PipeSpool::take_rows() {
  size_t start = 0;
  for (; scanned_ < rest_.size(); ++scanned_) {
    const char letter = rest_[scanned_];
    if (letter == '"' && has_quotes_) {
      const char before = scanned_ > start ? rest_[scanned_ - 1] : ',';
      const bool may_open = std::string_view(",;|\t\x01\"").find(before) != std::string_view::npos;
      in_quotes_ = !in_quotes_ && may_open;
    }
    if (letter != '\n' || in_quotes_) continue;
    take_row(std::string_view(rest_).substr(start, scanned_ + 1 - start));
    start = scanned_ + 1;
  }
  rest_.erase(0, start);
  scanned_ -= start;
  if (rest_.size() > limits::kLineBytes) {
    write_rows();
    throw InputError(
        "{}: a row passes the limit of {} bytes{}", name_, limits::kLineBytes,
        in_quotes_ ? "; if its quotes are plain text, set data.quotes = \"none\"" : "");
  }
}

// Each new writer of a pipe is likely to repeat the header, perhaps in another order.
void PipeSpool::take_row(std::string_view row) {
  const bool is_blank = row.find_first_not_of("\r\n") == row.npos;
  if (is_blank || row == header_ || (!comment_.empty() && row.starts_with(comment_))) return;
  if (has_header_ && (header_.empty() || std::ranges::is_permutation(row, header_))) {
    write_rows();
    header_ = row;
  } else {
    repeated_->add(row, header_, rows_);
  }
}

void PipeSpool::write_rows() {
  if (rows_.empty()) return;
  FileWriter file(spool_file(folder_, ++files_, ending_), Permissions::all, Leftovers::kNone);
  file.append(header_);
  file.append(rows_);
  file.commit(Durability::kSurvivesPowerLoss);
  rows_.clear();
}

}  // namespace oarlock
