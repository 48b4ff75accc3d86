#include "launch/online/repeated_rows.h"

#include "common/core/error.h"

namespace oarlock {
namespace {

constexpr uint64_t kRowsBeyondChance = 100;

}  // namespace

Path spool_file(const Path& folder, uint64_t number, std::string_view ending) {
  return folder / fmt::format("{:012}.{}", number, ending);
}

bool RepeatedRows::comes_next(std::string_view bytes) {
  if (!rest_.starts_with(bytes)) return false;
  rest_.remove_prefix(bytes.size());
  return true;
}

void RepeatedRows::add(std::string_view row, std::string_view header, std::string& out) {
  bool repeats = files_ > 0;
  if (repeats && rest_.empty()) {
    const Path next = spool_file(folder_, ++number_, ending_);
    if (path_exists(next)) {
      rest_ = file_.emplace(next).text();
    } else if (number_ > 1) {
      throw InputError(
          "the pipe has started over, and data.spool_size has not kept enough of it to tell which "
          "rows are new; make its writer go on after the rows that `oarlock status` counts");
    }
    repeats = comes_next(header);
  }
  if (!repeats || !comes_next(row)) {
    finish(out);
    out += row;
    return;
  }
  const bool is_all = number_ == files_ && rest_.empty();
  if (is_all) files_ = 0;
  if (is_all || ++rows_ >= kRowsBeyondChance) {
    held_.clear();
  } else {
    held_ += row;
  }
}

void RepeatedRows::finish(std::string& out) {
  out += held_;
  held_.clear();
  files_ = 0;
}

}  // namespace oarlock
