#include "worker/scoring_batch.h"

namespace oarlock {

void ScoringBatch::run(const Binding& binding, const StoredParameters& stored, ThreadPool& pool) {
  binding.bind(rows, feed);
  index.build({&feed, 1}, pool);
  stored.read(index.ids(), parameters);
  executor.forward(feed, parameters.view);
}

std::span<const float> ScoringBatch::value(size_t node, size_t sample) const {
  const Operand& whole = executor.value(node);
  const RowLevel& level = *whole.type->rows;
  return {whole.values + feed.first_row(level, sample) * whole.width,
          whole.values + feed.first_row(level, sample + 1) * whole.width};
}

}  // namespace oarlock
