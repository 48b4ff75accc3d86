#pragma once

#include <map>
#include <utility>
#include <vector>

#include "worker/graph/graph_runner.h"

namespace oarlock {

// Computes whichever nodes' values are asked for, and keeps a GraphRunner for each recent choice of
// nodes. CpuBackend and each GPU's DeviceContext own one. For one thread at a time.
class Fetcher {
 public:
  // `program` and `kernels` must outlive the fetcher.
  Fetcher(const Program& program, Kernels& kernels) : program_(program), kernels_(kernels) {}

  std::vector<Tensor> compute(const Feed& feed, const ParameterView& parameters,
                              std::span<const size_t> fetch, bool training, uint64_t step);

  void forget() { runners_.clear(); }

 private:
  const Program& program_;
  Kernels& kernels_;
  std::map<std::pair<std::vector<size_t>, bool>, GraphRunner> runners_;
};

}  // namespace oarlock
