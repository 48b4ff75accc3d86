#include "worker/data/idx_array.h"

#include <numeric>

#include "worker/data/dataset.h"

namespace oarlock {

IdxArray read_idx(const std::filesystem::path& path, double scale) {
  const ScratchFolder scratch;
  ThreadPool pool(1);
  const CacheRequest request{.options = {.format = DataFormat::kIdx, .scale = scale},
                             .files = {{path}},
                             .folder = scratch.path(),
                             .labels = false};
  const Dataset data(build_cache(request, pool));
  std::vector<uint64_t> rows(data.rows());
  std::iota(rows.begin(), rows.end(), 0);
  Samples samples;
  data.read(rows, samples);
  return {samples.rows, data.schema().dense_width, {samples.dense.begin(), samples.dense.end()}};
}

}  // namespace oarlock
