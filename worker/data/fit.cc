#include "worker/data/fit.h"

#include <algorithm>
#include <cmath>

#include "common/core/error.h"
#include "common/core/text.h"

namespace oarlock {

inline void TransformFit::Column::add(double value) {
  if (std::isnan(value)) return;
  if (count++ == 0) first = value;
  sum += value - first;
  squares += (value - first) * (value - first);
  least = std::min(least, value);
  most = std::max(most, value);
}

void TransformFit::add(const RecordBlock& block) {
  columns_.resize(block.layout.dense);
  const bool bytes = block.layout.dense_bytes == 1;
  const std::array<float, 256> table = byte_values(block.layout);
  size_t start = 0;
  for (const size_t end : block.ends) {
    const char* at = &block.bytes[start + sizeof(float)];
    for (Column& column : columns_) {
      column.add(bytes ? table[load<uint8_t>(at)] : load<float>(at));
      at += block.layout.dense_bytes;
    }
    start = end;
  }
}

void TransformFit::finish(Transform transform, Schema& schema) const {
  for (const Column& column : columns_) {
    // Or x - shift could overflow when a row is read.
    if (column.most - column.least > std::numeric_limits<float>::max()) {
      const size_t i = schema.shift.size();
      throw InputError(
          "data.transform: column {} runs from {:g} to {:g}, which is too far for float32; set "
          "data.scale below 1",
          schema.dense_names.empty() ? std::to_string(i) : quote(schema.dense_names[i]),
          column.least, column.most);
    }
    const auto count = static_cast<double>(std::max<uint64_t>(column.count, 1));
    const double offset = column.sum / count;
    const double spread = transform == Transform::kRange
                              ? column.most - column.least
                              : std::sqrt(std::max(0.0, column.squares / count - offset * offset));
    const bool varies = spread >= std::numeric_limits<float>::min();
    schema.shift.push_back(static_cast<float>(column.first + offset));
    schema.factor.push_back(varies ? static_cast<float>(1 / spread) : 0);
  }
}

}  // namespace oarlock
