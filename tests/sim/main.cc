// simulate FIRST_SEED COUNT                  runs that many schedules, and says what happened
// simulate SEED                              runs one, and prints its events
// simulate large WORKERS SHARDS [REPLICAS]   runs one job of that size, with a few failures

#include <fmt/core.h>

#include <cstdlib>
#include <string_view>

#include "tests/sim/simulation.h"

namespace {

using oarlock::sim::Tally;

uint64_t number(const char* text) { return std::strtoull(text, nullptr, 10); }

void print(const Tally& tally) {
  for (const auto& [what, times] : tally) fmt::print("{:>9} {}\n", times, what);
}

int run_schedules(uint64_t first, uint64_t count, bool trace) {
  Tally tally;
  uint64_t failures = 0;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    try {
      oarlock::sim::simulate(seed, tally, trace);
    } catch (const std::exception& error) {
      ++failures;
      fmt::print("seed {}: {}\n", seed, error.what());
    }
  }
  print(tally);
  fmt::print("{} of {} schedules failed\n", failures, count);
  return failures == 0 ? 0 : 1;
}

int run_large(size_t workers, size_t shards, size_t replicas) try {
  Tally tally;
  oarlock::sim::simulate_large(workers, shards, replicas, tally);
  print(tally);
  fmt::print("the job ended with the serial run's bits\n");
  return 0;
} catch (const std::exception& error) {
  fmt::print("{}\n", error.what());
  return 1;
}

}  // namespace

int main(int argc, char** argv) {
  const bool large = argc > 1 && std::string_view(argv[1]) == "large";
  if (large && (argc == 4 || argc == 5)) {
    return run_large(number(argv[2]), number(argv[3]), argc == 5 ? number(argv[4]) : 1);
  }
  if (!large && (argc == 2 || argc == 3)) {
    return run_schedules(number(argv[1]), argc == 3 ? number(argv[2]) : 1, argc == 2);
  }
  fmt::print(stderr, "usage: simulate SEED | FIRST_SEED COUNT | large WORKERS SHARDS [REPLICAS]\n");
  return 2;
}
