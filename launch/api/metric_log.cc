#include "launch/api/metric_log.h"

#include <chrono>
#include <sstream>

#include "common/formats/checked_json.h"
#include "common/formats/history.h"
#include "common/formats/run_file.h"
#include "launch/run/monitor_files.h"

namespace oarlock {

MetricLog::MetricLog(const Path& folder, bool with_events)
    : folder_(folder), with_events_(with_events) {
  const Path path = history_path(folder);
  if (is_url(path)) remote_ = std::make_unique<LateWriter>(path);
  if (!path_exists(path)) return;
  refuse_long_lines(path);
  std::istringstream file(read_file(path, SIZE_MAX));
  for (std::string text; std::getline(file, text);) {
    is_cut_ = file.eof();
    if (is_cut_) break;
    Key key;
    try {
      const Json json = parse_json(text);
      key.first = whole_number(json.at("step"));
      for (const auto& item : json.at("metrics").items()) key.second.push_back(item.key());
    } catch (const std::exception&) {
      throw InputError("{}:{}: no Executor has logged this line; move the file away", path.string(),
                       lines_.size() + 1);
    }
    std::ranges::sort(key.second);
    places_[key] = lines_.size();
    lines_.emplace_back(std::move(key), text);
  }
}

void MetricLog::go_on_from(uint64_t step) {
  restart_ = step;
  if (std::erase_if(lines_, [&](const auto& line) { return line.first.first > step; }) > 0)
    rewrite();
}

void MetricLog::rewrite() {
  std::string text;
  places_.clear();
  for (size_t i = 0; i < lines_.size(); ++i) {
    places_[lines_[i].first] = i;
    text += lines_[i].second + "\n";
  }
  remote_ ? remote_->replace(text) : write_file(history_path(folder_), text, Durability::kVisible);
  is_cut_ = false;
}

void MetricLog::add(uint64_t step, const Values& values) {
  Key key{step, {}};
  for (const auto& entry : values) key.second.push_back(entry.first);
  const std::string text = fmt::format(R"({{"step":{},"metrics":{}}})", step, Json(values).dump());
  const auto [place, is_new] = places_.try_emplace(key, lines_.size());
  if (is_new) lines_.emplace_back(key, "");
  if (std::exchange(lines_[place->second].second, text) == text) return;
  if (!is_new || is_cut_) {
    rewrite();
  } else if (remote_) {
    remote_->append(text + "\n");
  } else if (AppendFile file(history_path(folder_)); !file.append(text + "\n")) {
    is_cut_ = true;
    throw Error("{}", file.problem());
  }
  if (!with_events_) return;
  if (!events_) {
    // TensorBoard reads a folder's files in the order of their names, and follows only the last. So
    // these have a folder of their own, beside the coordinator's files.
    const auto now = std::chrono::system_clock::now().time_since_epoch().count();
    const Path own = events_folder(folder_) / "script";
    make_folder(own);
    events_.emplace(own / fmt::format("events.out.tfevents.{}.oarlock", now));
  }
  if (const auto from = std::exchange(restart_, std::nullopt)) events_->start_from(*from);
  events_->add(step, {values.begin(), values.end()});
}

}  // namespace oarlock
