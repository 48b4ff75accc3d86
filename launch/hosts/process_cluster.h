#pragma once

#include <memory>

#include "launch/runtime/cluster.h"

namespace oarlock {

// A Cluster of child processes on this host, which talk over loopback. They die with the calling
// thread, even if it is killed.
std::unique_ptr<Cluster> start_process_cluster(const Setup& setup, NoteBoard& notes);

}  // namespace oarlock
