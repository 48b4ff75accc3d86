#pragma once

// Every operator, and every built-in model, as a small program for checks to run.

#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "worker/graph/layers.h"

namespace oarlock {

// Learnable operands. The widths are such that kernels run both whole vectors and a tail.
struct Parts {
  Value fresh(const InputType& type) { return program.input(program.next_name("in"), type); }
  Value table(size_t dim) { return program.table({program.next_name("table"), dim}); }
  Value fixed(const Shape& shape) { return program.parameter(program.next_name("p"), shape, {}); }
  Value rows(size_t width, size_t nesting = 0) {
    return embedding(fresh({InputKind::kInteger, 0, nesting}), table(width));
  }
  Value fields(size_t count, size_t dim) {
    std::vector<std::pair<Value, Value>> lookups;
    for (size_t i = 0; i < count; ++i)
      lookups.emplace_back(fresh(sparse_binary_vector()), table(dim));
    return embedding_bag(lookups, "mean");
  }

  Program& program;
};

struct Case {
  friend void PrintTo(const Case& c, std::ostream* out) { *out << c.name; }

  std::string name;
  std::function<Value(Parts)> build;
};

std::vector<Case> cases();

// The loss weighs each element of the case's value at random, so that no errors cancel.
void build(const Case& c, Program& program);

}  // namespace oarlock
