#include "launch/monitor/timeline.h"

#include <cmath>

#include "common/formats/checked_json.h"
#include "launch/run/monitor_files.h"

namespace oarlock {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Timeline::Point, time, step, values)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Timeline::Series, points, added, stride)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Timeline::Event, time, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Timeline, training, validation, events)

void Timeline::Series::add(Point point) {
  constexpr size_t kMostPoints = 400;
  std::erase_if(point.values, [](const auto& entry) { return !std::isfinite(entry.second); });
  // The last point stays only if it falls on the stride.
  if (!points.empty() && stride > 1 && (added - 1) % stride != 0) points.pop_back();
  if (points.size() >= kMostPoints) {
    for (size_t i = 1; 2 * i < points.size(); ++i) points[i] = std::move(points[2 * i]);
    points.resize((points.size() + 1) / 2);
    stride *= 2;
  }
  points.push_back(std::move(point));
  ++added;
}

void Timeline::add_event(std::string text) {
  constexpr size_t kMostEvents = 100;
  if (events.size() >= kMostEvents) events.pop_front();
  events.push_back({seconds_since_1970(), std::move(text)});
}

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

Timeline read_timeline(const Path& run) {
  try {
    return parse_json(read_file(timeline_path(run), limits::kHeaderBytes)).get<Timeline>();
  } catch (const std::exception&) {
    return {};
  }
}

std::string timeline_to_json(const Timeline& timeline) {
  return Json(timeline).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace oarlock
