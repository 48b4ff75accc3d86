#pragma once

// How nodes that were started apart find each other.

#include "common/core/log.h"
#include "common/formats/manifest.h"
#include "launch/run/coordinator_info.h"
#include "launch/runtime/cluster.h"

namespace oarlock {

// What the user has said about this host's place in the network. Each member may be unset.
struct NetworkOptions {
  std::optional<Address> coordinator;
  std::string advertise;
  std::string interface;
  // The port of this node's server or, on a node that only coordinates, of the coordinator.
  uint16_t port = 0;
};

// Fills in `info.hosts` and `info.any_host`, and returns where the coordinator is to listen.
Address place_coordinator(const NetworkOptions& network, uint16_t port, CoordinatorInfo& info);

struct Rendezvous {
  CoordinatorInfo info;
  std::string coordinator;  // An endpoint at which the coordinator has accepted the run's key.
  Listening listening;      // For a server on this host.
};

class NoCoordinator : public Error {
 public:
  using Error::Error;
};

// Waits for a coordinator of `run`, for `patience` or, if that is 0, for ever. Returns nothing if
// none has come by then and the run is finished. Throws InputError if the one that answers is not
// this run's, or would give other bits, and NoCoordinator if none answers.
std::optional<Rendezvous> await_rendezvous(const Path& run, const NetworkOptions& network,
                                           Millis patience, const Poll& poll, Log& log);

}  // namespace oarlock
