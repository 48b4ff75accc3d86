#pragma once

// A whole job on the production state machines, under a schedule of faults that follows from one
// seed. It checks every checkpoint against a serial run, and that the job ends once faults stop.

#include <cstdint>
#include <map>
#include <string>

namespace oarlock::sim {

// How often each kind of thing happened.
using Tally = std::map<std::string, uint64_t>;

// Throws, saying what went wrong. With `trace` it prints every event but heartbeats and old plans.
void simulate(uint64_t seed, Tally& tally, bool trace = false);

// The schedules that `simulate` runs for some of its seeds, whose workers are scripts in lockstep.
void simulate_lockstep(uint64_t seed, Tally& tally, bool trace = false);

// One job of any size, with the product's default deadlines. Workers are killed, another is paused,
// and then a server is killed. Only the last may roll it back, and only if there are no replicas.
void simulate_large(size_t workers, size_t shards, size_t replicas, Tally& tally);

}  // namespace oarlock::sim
