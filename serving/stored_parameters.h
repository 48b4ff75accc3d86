#pragma once

#include <functional>
#include <span>
#include <vector>

#include "common/core/buffer.h"
#include "common/core/shared.h"
#include "common/formats/bundle.h"
#include "common/formats/checkpoint.h"
#include "worker/graph/feed.h"

namespace oarlock {

// A checkpoint's or a bundle's weights, for scoring. Dense parameters are loaded; tables stay
// mapped.
class StoredParameters {
 public:
  // Holds the rows of one `read`.
  struct Rows {
    std::vector<Buffer<float>> tables;
    std::vector<Buffer<uint8_t>> found;  // For each table and id, whether it has a stored row.
    ParameterView view;
  };

  // The references must outlive this object.
  StoredParameters(const Checkpoint& checkpoint, const ParameterSpecs& specs);
  StoredParameters(const Bundle& bundle, const ParameterSpecs& specs);

  const float* dense() const { return dense_.data(); }  // The flat array of a Layout.
  // A table's rows, in chunks that are each sorted by id.
  std::span<const StoredRows> chunks(size_t table) const {
    return std::span(chunks_).subspan(table * chunks_per_table_, chunks_per_table_);
  }

  // An id without a row reads as zeros, unless its table is bounded. Thread-safe.
  void read(std::span<const Array<Id>> ids, Rows& rows) const;

  // Throws Error if the files have been overwritten. `read` calls it; so must a user of `chunks`.
  void require_unchanged() const { require_unchanged_(); }

 private:
  const ParameterSpecs& specs_;
  Buffer<float> dense_;
  size_t chunks_per_table_;  // One for each partition, or one in all.
  std::vector<StoredRows> chunks_;
  std::function<void()> require_unchanged_;
};

}  // namespace oarlock
