#pragma once

#include <functional>
#include <memory>
#include <string>

#include "common/net/address.h"

namespace oarlock {

// Answers GET /metrics on a thread of its own, so that no client can delay the job. The Monitor
// owns the one that serves a job.
class MetricsServer {
 public:
  // The server's thread calls `text` for each request. Throws InputError, naming the address, if it
  // cannot listen there.
  MetricsServer(const Address& address, std::function<std::string()> text);
  ~MetricsServer();
  MetricsServer(const MetricsServer&) = delete;
  MetricsServer& operator=(const MetricsServer&) = delete;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace oarlock
