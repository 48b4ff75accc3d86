// What a checkpoint in the background costs training, in time and memory.
//
//   snapshot COLUMNS IDLE_MICROSECONDS WIDTH...
//
// Each column has a table of each width, and the columns share 10 M ids. A step reads and updates
// 1,024 Zipf(1.1) draws of each column, and then idles for the workers' part of the step.
// `snapshot 26 6000 16 1` is like DeepFM. The file goes to $TMPDIR.

#include "pserver/snapshot.h"

#include <fmt/core.h>

#include <chrono>
#include <cmath>
#include <fstream>
#include <future>
#include <numeric>
#include <random>
#include <thread>

#include "pserver/store_io.h"

namespace oarlock {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kIds = 10'000'000;
constexpr size_t kDraws = 1024;

double ms_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

// How long this thread has been ready to run but without a core.
double queued_ms() {
  double running = 0;
  double queued = 0;
  std::ifstream("/proc/thread-self/schedstat") >> running >> queued;
  return queued / 1e6;
}

double peak_megabytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) {
  }
  double kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024 / 1e6;
}

// Each step's ids for each column. Drawing them takes longer than a step, so it is done ahead.
std::vector<std::vector<Array<Id>>> draw_steps(size_t columns, size_t count) {
  std::vector<double> weights(kIds / columns);
  for (size_t i = 0; i < weights.size(); ++i) weights[i] = std::pow(i + 1, -1.1);
  std::discrete_distribution<size_t> zipf(weights.begin(), weights.end());
  std::mt19937_64 random(1);
  std::vector<std::vector<Array<Id>>> steps(count);
  std::vector<Id> ids;
  for (auto& step : steps) {
    for (size_t column = 0; column < columns; ++column) {
      ids.resize(kDraws);
      // A prime scatters the ranks over the rows.
      for (Id& id : ids) id = zipf(random) * 15'485'863 % weights.size();
      std::sort(ids.begin(), ids.end(), [](Id a, Id b) { return key_of(a) < key_of(b); });
      step.emplace_back(std::vector(ids.begin(), std::unique(ids.begin(), ids.end())));
    }
  }
  return steps;
}

void run(size_t columns, std::chrono::microseconds idle, const std::vector<size_t>& widths) {
  const auto steps = draw_steps(columns, 52'000 / columns);
  const double own_megabytes = [] {
    std::ofstream("/proc/self/clear_refs") << "5";
    return peak_megabytes();
  }();
  StoreOptions options{.table_optimizer = {.type = OptimizerType::kAdagrad}};
  for (size_t t = 0; t < columns * widths.size(); ++t) {
    options.specs.tables.push_back({std::to_string(t), widths[t % widths.size()], {.spread = 1}});
  }
  ThreadPool pool(1);
  Store store(options, pool);
  Buffer<float*> rows;
  for (Table& table : store.tables()) {
    for (Id first = 0; first < kIds / columns; first += kDraws) {
      std::vector<Id> ids(std::min(kDraws, kIds / columns - first));
      std::iota(ids.begin(), ids.end(), first);
      table.find_or_create(ids, rows);
    }
  }

  const std::vector<float> values(kDraws * *std::max_element(widths.begin(), widths.end()), 1);
  size_t step = 0;
  double queued = 0;
  // Gives the time spent in the store. Waiting for a core is left out, and added to `queued`.
  const auto train = [&] {
    std::vector<Array<Id>> ids;
    GradientView gradient;
    for (size_t t = 0; t < store.tables().size(); ++t) {
      ids.push_back(steps[step % steps.size()][t / widths.size()]);
      gradient.tables.push_back({ids.back(), values.data()});
    }
    const double queued_before = queued_ms();
    const Clock::time_point start = Clock::now();
    store.read(ids);
    store.apply(gradient, step++, 1);
    const double ms = ms_since(start);
    const double without_core = std::min(ms, queued_ms() - queued_before);
    queued += without_core;
    std::this_thread::sleep_for(idle);
    return ms - without_core;
  };

  constexpr size_t kQuietSteps = 400;
  for (int round = 0; round < 3; ++round) {
    double usual = 0;
    double longest_usual = 0;
    for (size_t i = 0; i < kQuietSteps; ++i) {
      const double ms = train();
      usual += ms / kQuietSteps;
      longest_usual = std::max(longest_usual, ms);
    }
    static const double before = peak_megabytes();

    const ScratchFolder folder;
    const Clock::time_point start = Clock::now();
    const auto snapshot = store.snapshot();
    const double taking = ms_since(start);
    auto writer = std::async(std::launch::async,
                             [&] { return save_snapshot(*snapshot, folder.path() / "part", {}); });
    queued = 0;
    double lost = taking;
    double longest = 0;
    size_t held_back = 0;
    while (writer.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
      held_back += store.must_wait() ? 1 : 0;
      const double ms = train();
      lost += ms - usual;
      longest = std::max(longest, ms);
    }
    const double writing = ms_since(start);
    fmt::print(
        "{} MB in {:.0f} ms; snapshot {:.2f} ms; lost {:.1f}%, and {:.1f}% without a core; usual "
        "step {:.2f} ms; longest "
        "{:.1f} "
        "ms ({:.1f} without); {} held back; peak +{:.1f}%\n",
        writer.get().bytes / 1'000'000, writing, taking, 100 * lost / writing,
        100 * queued / writing, usual, longest, longest_usual, held_back,
        100 * (peak_megabytes() - before) / (before - own_megabytes));
  }
}

}  // namespace
}  // namespace oarlock

int main(int argc, char** argv) try {
  if (argc < 4 || std::stoul(argv[1]) == 0) {
    throw std::invalid_argument("usage: snapshot COLUMNS IDLE_MICROSECONDS WIDTH...");
  }
  std::vector<size_t> widths;
  for (int i = 3; i < argc; ++i) widths.push_back(std::stoul(argv[i]));
  oarlock::run(std::stoul(argv[1]), std::chrono::microseconds(std::stoul(argv[2])), widths);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
