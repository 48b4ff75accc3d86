// simulate FIRST_SEED COUNT   runs that many schedules, and says what happened in them
// simulate SEED               runs one, and prints its events

#include <fmt/core.h>

#include <cstdlib>

#include "tests/sim/simulation.h"

int main(int argc, char** argv) {
  if (argc < 2 || argc > 3) {
    fmt::print(stderr, "usage: simulate SEED | simulate FIRST_SEED COUNT\n");
    return 2;
  }
  const uint64_t first = std::strtoull(argv[1], nullptr, 10);
  const uint64_t count = argc == 3 ? std::strtoull(argv[2], nullptr, 10) : 1;
  oarlock::sim::Tally tally;
  uint64_t failures = 0;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    try {
      oarlock::sim::simulate(seed, tally, argc == 2);
    } catch (const std::exception& error) {
      ++failures;
      fmt::print("seed {}: {}\n", seed, error.what());
    }
  }
  for (const auto& [what, times] : tally) fmt::print("{:>9} {}\n", times, what);
  fmt::print("{} of {} schedules failed\n", failures, count);
  return failures == 0 ? 0 : 1;
}
