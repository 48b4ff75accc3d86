#pragma once

// What several commands print.

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "launch/log.h"
#include "worker/data/dataset.h"
#include "worker/scorer.h"

namespace oarlock {

// To standard output. Throws Error if that cannot be written.
void print(std::string_view text);

std::string counted(size_t count, const char* noun);  // "1 step", "2 steps"

struct Outcome {
  uint64_t step = 0;
  uint64_t samples = 0;
  double samples_per_second = 0;
  std::optional<Metrics> valid;
};

void print_outcome(const Outcome& outcome, bool json);

// `build_cache`, with progress and warnings in the log. `poll` may throw to cancel.
Path build_cache_aloud(CacheRequest request, ThreadPool& pool, Log& log,
                       const std::function<void()>& poll);

// Throws InputError if `out` is `model`, or a file that a run or a checkpoint consists of.
void refuse_to_replace_model(const Path& model, const Path& out);

}  // namespace oarlock
