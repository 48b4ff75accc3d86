#pragma once

#include <map>
#include <utility>
#include <vector>

#include "worker/graph/graph_runner.h"

namespace oarlock {

// Computes whichever values are asked for, and keeps an runner for each recent choice of them.
class Fetcher {
 public:
  // Both must outlive the fetcher.
  Fetcher(const Program& program, Kernels& kernels) : program_(program), kernels_(kernels) {}

  std::vector<Tensor> compute(const Feed& feed, const ParameterView& parameters,
                              std::span<const size_t> fetch, bool training, uint64_t step);

  void forget() { executors_.clear(); }

 private:
  const Program& program_;
  Kernels& kernels_;
  std::map<std::pair<std::vector<size_t>, bool>, GraphRunner> executors_;
};

}  // namespace oarlock
