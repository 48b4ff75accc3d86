#pragma once

// `oarlock scale` leaves its request in the run folder, so whoever may write there may resize.

#include <optional>

#include "common/core/file.h"
#include "launch/run/status.h"

namespace oarlock {

struct Resize {
  size_t workers = 0;  // 0 leaves a count as it is.
  size_t servers = 0;
};

// Throws InputError unless the run is a running job that can change its size.
Status status_of_cluster(const Path& run);

Path resize_path(const Path& run);
void write_resize(const Path& run, const Resize& resize);
// Removes and returns the request, if there is one. Throws InputError if it is damaged.
std::optional<Resize> take_resize(const Path& run);

}  // namespace oarlock
