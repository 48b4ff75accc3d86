#include "worker/graph/fetcher.h"

namespace oarlock {

std::vector<Tensor> Fetcher::compute(const Feed& feed, const ParameterView& parameters,
                                     std::span<const size_t> fetch, bool training, uint64_t step) {
  constexpr size_t kMostRunners = 8;
  const std::pair key(std::vector(fetch.begin(), fetch.end()), training);
  if (!runners_.contains(key) && runners_.size() >= kMostRunners) runners_.clear();
  GraphRunner& runner =
      runners_.try_emplace(key, program_, kernels_, GraphRunnerOptions{key.first, training})
          .first->second;
  runner.forward(feed, parameters, step);
  std::vector<Tensor> tensors;
  for (const size_t node : fetch) {
    const Operand& value = runner.value(node);
    Tensor& tensor =
        tensors.emplace_back(Tensor{value.type->shape, std::vector<float>(value.size())});
    if (value.type->rows) tensor.shape.insert(tensor.shape.begin(), value.rows);
    kernels_.read(value.values, value.size(), tensor.values.data());
  }
  return tensors;
}

}  // namespace oarlock
