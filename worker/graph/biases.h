#pragma once

// Which dense parameters are biases. In a program, the operator that uses a parameter tells. A
// script's parameters have no operators, and are judged by their names.

#include <string_view>

#include "worker/graph/program.h"

namespace oarlock {

// Whether the parameter is a vector whose name's last part is like "b", "b1" or "b_0", or contains
// "bias" or "intercept".
bool is_named_like_a_bias(std::string_view name, const Shape& shape);

// Whether the operator `node` adds its input number `input`, a vector of `shape`, to its result.
bool takes_as_bias(const Node& node, size_t input, const Shape& shape);

}  // namespace oarlock
