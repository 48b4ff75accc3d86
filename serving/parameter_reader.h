#pragma once

#include <functional>
#include <span>
#include <vector>

#include "common/core/buffer.h"
#include "common/core/shared.h"
#include "common/formats/bundle.h"
#include "common/formats/checkpoint.h"
#include "common/protocol/messages.h"
#include "worker/graph/feed.h"

namespace oarlock {

// Reads a model's weights without a server: for scoring, for evaluations, and for a script outside
// its loop. Dense parameters are loaded, and tables stay mapped. Whoever scores owns it: a Model, a
// command, the Evaluator or a script's StoredModel. Any thread may call it.
class ParameterReader {
 public:
  // Holds the rows of one `read`.
  struct Rows {
    std::vector<Buffer<float>> tables;
    std::vector<Buffer<uint8_t>> found;  // For each table and id, whether it has a stored row.
    ParameterView view;
  };

  // The references must outlive this object.
  ParameterReader(const Checkpoint& checkpoint, const ParameterSpecs& specs);
  ParameterReader(const Bundle& bundle, const ParameterSpecs& specs);
  // For a model that has not been trained. It has no dense values, and no stored row.
  explicit ParameterReader(const ParameterSpecs& specs);

  std::span<const float> dense() const { return dense_; }  // The flat array of a Layout.
  // A table's rows, in chunks that are each sorted by id.
  std::span<const StoredRows> chunks(size_t table) const {
    return std::span(chunks_).subspan(table * chunks_per_table_, chunks_per_table_);
  }

  // `ids` has a list for each of the first tables, in any order. `purpose` says what an id without
  // a row reads as.
  void read(std::span<const Array<Id>> ids, Purpose purpose, Rows& rows) const;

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
