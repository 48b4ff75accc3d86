// Times Model::predict on one thread, with a bundle's sample rows: build/bin/bench_serving BUNDLE

#include <fmt/core.h>
#include <oarlock/oarlock.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

namespace {

using Clock = std::chrono::steady_clock;
using Micros = std::chrono::duration<double, std::micro>;

void measure(const oarlock::Model& model, size_t batch) {
  const std::vector<oarlock::SampleRow> samples = model.samples();
  if (samples.empty()) throw oarlock::InputError("the model has no sample rows");
  std::vector<oarlock::Row> rows(batch);
  for (size_t i = 0; i < batch; ++i) rows[i] = samples[i % samples.size()].row;
  std::vector<double> times;
  for (const auto end = Clock::now() + std::chrono::seconds(1); Clock::now() < end;) {
    const auto start = Clock::now();
    model.predict(rows);
    times.push_back(Micros(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  fmt::print("{:>3} rows a call: median {:.1f} us, 99th percentile {:.1f} us\n", batch,
             times[times.size() / 2], times[times.size() * 99 / 100]);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw oarlock::InputError("usage: bench_serving BUNDLE");
  const oarlock::Model model(argv[1]);
  for (const size_t batch : {1, 256}) measure(model, batch);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
