#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "common/core/file.h"

namespace oarlock {

// What the status page shows of a run's past, in bounded room however long the run lasts. The
// Monitor keeps it in RUN/logs/timeline.json. Times are in seconds since 1970.
struct Timeline {
  struct Point {
    double time = 0;
    uint64_t step = 0;
    std::map<std::string, double> values;  // All are finite.
  };
  // Points that are spread evenly over all that were added, and the latest.
  struct Series {
    void add(Point point);

    std::vector<Point> points;
    uint64_t added = 0;
    uint64_t stride = 1;
  };
  struct Event {
    double time = 0;
    std::string text;
  };

  void add_event(std::string text);

  Series training;
  Series validation;
  std::deque<Event> events;  // The latest.
};

double seconds_since_1970();

// An empty one if the file is missing or damaged: it is only a report.
Timeline read_timeline(const Path& run);
std::string timeline_to_json(const Timeline& timeline);

}  // namespace oarlock
