#pragma once

// Which dense parameters are biases. Their use in a program says so; a script's parameters have no
// operators, and go by their names.

#include <string_view>

#include "worker/graph/program.h"

namespace oarlock {

// Whether the name's last part is "b", "b1" or "b_0", or has the word "bias" or "intercept".
bool is_named_like_a_bias(std::string_view name, const Shape& shape);

// Whether the operator `node` adds its input number `input`, a vector of `shape`, to its result.
bool takes_as_bias(const Node& node, size_t input, const Shape& shape);

}  // namespace oarlock
