#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "common/core/json_fwd.h"
#include "common/core/text.h"
#include "worker/graph/program.h"

namespace oarlock {
namespace {

constexpr const char* kFormat = "oarlock-program";
constexpr int kVersion = 1;
constexpr std::array<std::string_view, 4> kInputKinds = {"dense", "integer", "sparse_binary",
                                                         "sparse_float"};

Json write(const Initializer& initializer) {
  return {{"center", initializer.center}, {"spread", initializer.spread}};
}

Initializer read_initializer(const Json& json) { return {json.at("center"), json.at("spread")}; }

Json write(const Program& program, const Node& node) {
  if (node.kind == Node::Kind::kInput) {
    const auto& [name, type] = program.inputs()[node.index];
    return {{"input", name},
            {"kind", kInputKinds[static_cast<size_t>(type.kind)]},
            {"dim", type.dim},
            {"nesting", type.nesting}};
  }
  if (node.kind == Node::Kind::kParameter) {
    const DenseSpec& spec = program.specs().dense[node.index];
    return {
        {"parameter", spec.name}, {"shape", spec.shape}, {"initializer", write(spec.initializer)}};
  }
  if (node.kind == Node::Kind::kTable) {
    const TableSpec& spec = program.specs().tables[node.index];
    return {{"table", spec.name}, {"dim", spec.dim}, {"initializer", write(spec.initializer)}};
  }
  Json attributes = Json::object();
  for (const auto& attribute : node.attributes) {
    std::visit([&](const auto& value) { attributes[attribute.first] = value; }, attribute.second);
  }
  return {{"op", node.op->name}, {"inputs", node.inputs}, {"attributes", attributes}};
}

Attribute read_attribute(const Json& json) {
  if (json.is_number()) return json.get<double>();
  if (json.is_string()) return json.get<std::string>();
  return json.get<Shape>();
}

Value value_at(Program& program, const Json& json) {
  const auto node = json.get<size_t>();
  if (node >= program.nodes().size()) throw InputError("there is no earlier node {}", node);
  return {&program, node};
}

Value read_node(Program& program, const Json& json) {
  if (json.contains("input")) {
    const auto kind = json.at("kind").get<std::string>();
    const auto* found = std::find(kInputKinds.begin(), kInputKinds.end(), kind);
    if (found == kInputKinds.end()) throw InputError("there is no input kind {}", quote(kind));
    return program.input(json.at("input"), {static_cast<InputKind>(found - kInputKinds.begin()),
                                            json.at("dim"), json.at("nesting")});
  }
  if (json.contains("parameter")) {
    return program.parameter(json.at("parameter"), json.at("shape"),
                             read_initializer(json.at("initializer")));
  }
  if (json.contains("table")) {
    return program.table(
        {json.at("table"), json.at("dim"), read_initializer(json.at("initializer"))});
  }
  std::vector<Value> inputs;
  for (const Json& input : json.at("inputs")) inputs.push_back(value_at(program, input));
  Attributes attributes;
  for (const auto& [name, value] : json.at("attributes").items()) {
    attributes[name] = read_attribute(value);
  }
  return program.apply(json.at("op").get<std::string>(), inputs, attributes);
}

}  // namespace

std::string program_to_json(const Program& program) {
  Json json = {{"format", kFormat},
               {"version", kVersion},
               {"seed", program.specs().seed},
               {"nodes", Json::array()}};
  for (const Node& node : program.nodes()) json["nodes"].push_back(write(program, node));
  if (program.loss()) json["loss"] = *program.loss();
  if (program.output()) json["output"] = *program.output();
  return json.dump();
}

Program program_from_json(std::string_view text, std::string_view source) {
  try {
    const Json json = Json::parse(text);
    if (json.at("format") != kFormat) throw InputError("its format is not {}", kFormat);
    require_version(source, json.at("version"), kVersion);
    Program program(json.at("seed").get<uint64_t>());
    for (const Json& node : json.at("nodes")) {
      const size_t expected = program.nodes().size();
      if (read_node(program, node).node != expected) {
        throw InputError("node {} repeats a parameter", expected);
      }
    }
    if (json.contains("loss")) program.set_loss(value_at(program, json.at("loss")));
    if (json.contains("output")) program.set_output(value_at(program, json.at("output")));
    return program;
  } catch (const NewerFormat&) {
    throw;
  } catch (const std::exception& error) {
    throw InputError("{} is not a valid program: {}", source, error.what());
  }
}

}  // namespace oarlock
