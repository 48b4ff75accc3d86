#pragma once

// The everyday way to build a program. Each function adds to the program of its inputs, and throws
// InputError if the shapes do not fit.

#include <optional>
#include <span>
#include <string>
#include <utility>

#include "worker/graph/program.h"

namespace oarlock {

inline InputType dense_vector(size_t dim) { return {InputKind::kDense, dim}; }
inline InputType integer_value(size_t range = 0) { return {InputKind::kInteger, range}; }
inline InputType sparse_binary_vector(size_t dim = 0) { return {InputKind::kSparseBinary, dim}; }
inline InputType sparse_float_vector(size_t dim = 0) { return {InputKind::kSparseFloat, dim}; }
inline InputType sequence_of(InputType element) {
  ++element.nesting;
  return element;
}

// Uniform within sqrt(6 / (inputs + outputs)).
Initializer xavier(size_t inputs, size_t outputs);

struct FcOptions {
  std::string activation = "none";  // Or relu, sigmoid, tanh.
  std::string name;                 // Default: fc_0, fc_1, ... A name given again shares weights.
  bool bias = true;
};

// activation(x W + b), with NAME.w_0 [inputs, size] and NAME.b_0 [size].
Value fc(Value x, size_t size, const FcOptions& options = {});

Value activation(Value x, const std::string& function);
Value softmax(Value x);
Value dropout(Value x, double rate);  // `rate` is the share dropped.
Value concat(std::span<const Value> parts);

Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
Value operator/(Value a, Value b);

// A row of `table` for each id.
Value embedding(Value ids, Value table);
// The "sum" or "mean" of each list's rows. For several (ids, table) pairs, [pairs, dim].
Value embedding_bag(std::span<const std::pair<Value, Value>> lookups,
                    const std::string& mode = "sum");

// These two work over the fields of [fields, dim] rows, and otherwise over a sequence's items.
Value pool(Value x, const std::string& mode = "sum");
Value fm_interaction(Value x);

Value squared_loss(Value scores, Value labels);
Value logistic_loss(Value logits, Value labels);
Value softmax_loss(Value logits, Value labels);

}  // namespace oarlock
