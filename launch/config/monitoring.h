#pragma once

#include <optional>

#include "common/formats/settings.h"
#include "common/net/address.h"

namespace oarlock {

// The [cluster] keys that say what a job shows of itself. None changes what it computes.
struct MonitorOptions {
  bool tensorboard = true;
  bool trace = false;
  std::optional<Address> metrics;  // Where to serve Prometheus metrics. The host may be a name.
};

// Throws InputError naming the key.
MonitorOptions parse_monitoring(Settings& s);

}  // namespace oarlock
