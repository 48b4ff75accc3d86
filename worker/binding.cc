#include "worker/binding.h"

#include <algorithm>

#include "common/core/text.h"

namespace oarlock {

Binding::Binding(const Program& program, const Schema& schema) : sources_(program.inputs().size()) {
  if (!program.loss() || !program.output()) {
    throw InputError("the program needs a loss and an output");
  }
  const std::vector<bool> for_output = program.needed_by(std::vector{*program.output()});
  const std::vector<bool> for_loss = program.needed_by(std::vector{*program.loss()});
  for (size_t i = 0; i < program.nodes().size(); ++i) {
    const Node& node = program.nodes()[i];
    if (node.kind != Node::Kind::kInput || !(for_output[i] || for_loss[i])) continue;
    sources_[node.index] = source_of(program.inputs()[node.index], !for_output[i], schema);
  }
}

Binding::Source Binding::source_of(const InputSpec& input, bool is_label, const Schema& schema) {
  const InputType& type = input.type;
  const auto refuse = [&](const std::string& reason) {
    return InputError("the program's input {} {}", quote(input.name), reason);
  };
  if (type.nesting > 0) throw refuse("is a sequence, and the data has none");
  if (is_label) {
    if (type.kind == InputKind::kDense && type.dim == 1) return {Source::Kind::kLabel};
    if (type.kind == InputKind::kInteger && schema.classes > 0 && schema.classes <= type.dim) {
      return {Source::Kind::kClassLabel};
    }
    throw refuse("does not fit the data's labels");
  }
  if (type.kind == InputKind::kDense) {
    if (type.dim == schema.dense_width) return {Source::Kind::kDense};
    throw refuse(fmt::format("has width {}, but the data has {} dense columns", type.dim,
                             schema.dense_width));
  }
  const std::vector<std::string>& names = schema.sparse_names;
  const size_t column = std::find(names.begin(), names.end(), input.name) - names.begin();
  if (column == names.size()) throw refuse("is no sparse column" + suggestion(input.name, names));
  if (type.kind != (schema.weighted ? InputKind::kSparseFloat : InputKind::kSparseBinary)) {
    throw refuse(fmt::format("must be a sparse {} vector", schema.weighted ? "float" : "binary"));
  }
  return {Source::Kind::kSparse, column};
}

void Binding::bind(BoundSamples& rows, Feed& feed) const {
  const Samples& samples = rows.samples;
  feed.samples = samples.rows;
  feed.inputs.resize(sources_.size());
  for (size_t i = 0; i < sources_.size(); ++i) {
    InputData& input = feed.inputs[i];
    switch (sources_[i].kind) {
      case Source::Kind::kUnused:
        break;
      case Source::Kind::kDense:
        input.values = samples.dense;
        break;
      case Source::Kind::kSparse: {
        const IdLists& lists = samples.sparse[sources_[i].column];
        input = {lists.weights, lists.ids, {lists.starts}};
        break;
      }
      case Source::Kind::kLabel:
        input.values = samples.labels;
        break;
      case Source::Kind::kClassLabel:
        rows.classes.resize(samples.rows);
        std::transform(samples.labels.begin(), samples.labels.end(), rows.classes.begin(),
                       [](float label) { return static_cast<Id>(label); });
        input.ids = rows.classes;
        break;
    }
  }
}

}  // namespace oarlock
