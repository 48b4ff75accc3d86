#pragma once

#include <vector>

#include "common/core/buffer.h"
#include "worker/data/samples.h"
#include "worker/data/schema.h"
#include "worker/graph/program.h"

namespace oarlock {

// Rows from a data set, and the feed that points into them.
struct BoundSamples {
  Samples samples;
  Buffer<Id> classes;  // The labels, for an input that takes them as integers.
};

// Decides which part of a data set each input of a program gets. The input that the loss needs and
// the output does not is the label; an input of ids gets the sparse column of its name; a dense
// input gets the dense columns.
class Binding {
 public:
  // Throws InputError, naming the input, if the data cannot feed it.
  Binding(const Program& program, const Schema& schema);

  void bind(BoundSamples& rows, Feed& feed) const;

 private:
  struct Source {
    enum class Kind { kUnused, kDense, kSparse, kLabel, kClassLabel } kind = Kind::kUnused;
    size_t column = 0;
  };

  static Source source_of(const InputSpec& input, bool is_label, const Schema& schema);

  std::vector<Source> sources_;
};

}  // namespace oarlock
