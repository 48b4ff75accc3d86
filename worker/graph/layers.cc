#include "worker/graph/layers.h"

#include <cmath>
#include <vector>

namespace oarlock {
namespace {

std::string groups_of(Value x) { return x.type().shape.size() == 2 ? "fields" : "items"; }

}  // namespace

Initializer xavier(size_t inputs, size_t outputs) {
  return {.spread = static_cast<float>(std::sqrt(6 / static_cast<double>(inputs + outputs)))};
}

Value fc(Value x, size_t size, const FcOptions& options) {
  Program& program = *x.program;
  const std::string name = options.name.empty() ? program.next_name("fc") : options.name;
  const size_t width = x.type().width();
  std::vector<Value> inputs = {
      x, program.parameter(name + ".w_0", {width, size}, xavier(width, size))};
  if (options.bias) inputs.push_back(program.parameter(name + ".b_0", {size}, {}));
  return program.apply("fc", inputs, {{"activation", options.activation}});
}

Value activation(Value x, const std::string& function) {
  return x.program->apply("activation", {x}, {{"activation", function}});
}

Value softmax(Value x) { return x.program->apply("softmax", {x}); }

Value dropout(Value x, double rate) {
  return rate == 0 ? x : x.program->apply("dropout", {x}, {{"rate", rate}});
}

Value concat(std::span<const Value> parts) {
  if (parts.empty()) throw InputError("[concat] it needs at least one input");
  return parts[0].program->apply("concat", parts);
}

Value operator+(Value a, Value b) { return a.program->apply("add", {a, b}); }
Value operator-(Value a, Value b) { return a.program->apply("subtract", {a, b}); }
Value operator*(Value a, Value b) { return a.program->apply("multiply", {a, b}); }
Value operator/(Value a, Value b) { return a.program->apply("divide", {a, b}); }

Value embedding(Value ids, Value table) { return ids.program->apply("embedding", {ids, table}); }

Value embedding_bag(std::span<const std::pair<Value, Value>> lookups, const std::string& mode) {
  if (lookups.empty()) throw InputError("[embedding_bag] it needs at least one lookup");
  std::vector<Value> inputs;
  for (const auto& [ids, table] : lookups) inputs.insert(inputs.end(), {ids, table});
  return inputs[0].program->apply("embedding_bag", inputs, {{"pool", mode}});
}

Value pool(Value x, const std::string& mode) {
  return x.program->apply("pool", {x}, {{"pool", mode}, {"over", groups_of(x)}});
}

Value fm_interaction(Value x) {
  return x.program->apply("fm_interaction", {x}, {{"over", groups_of(x)}});
}

Value squared_loss(Value scores, Value labels) {
  return scores.program->apply("squared_loss", {scores, labels});
}

Value logistic_loss(Value logits, Value labels) {
  return logits.program->apply("logistic_loss", {logits, labels});
}

Value softmax_loss(Value logits, Value labels) {
  return logits.program->apply("softmax_loss", {logits, labels});
}

}  // namespace oarlock
