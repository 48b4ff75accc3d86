#include "worker/models/models.h"

#include <algorithm>

#include "worker/graph/layers.h"

namespace oarlock {
namespace {

const Initializer kEmbeddingInitializer{.spread = 0.01F};

size_t outputs_of(const ModelOptions& options, const Schema& schema) {
  return options.loss == Loss::kSoftmax ? schema.classes : 1;
}

void add_loss(Value scores, Loss loss, const std::string& label_name) {
  Program& program = *scores.program;
  if (loss == Loss::kSoftmax) {
    const Value label = program.input(label_name, integer_value(scores.type().width()));
    program.set_loss(softmax_loss(scores, label));
  } else {
    const Value label = program.input(label_name, dense_vector(1));
    program.set_loss(loss == Loss::kLogistic ? logistic_loss(scores, label)
                                             : squared_loss(scores, label));
  }
  infer_output(program);
}

class Builder {
 public:
  Builder(Program& program, const ModelOptions& options, const Schema& schema)
      : program_(program), options_(options), schema_(schema) {
    if (schema.dense_width > 0) {
      dense_ = program.input(unused_name("dense"), dense_vector(schema.dense_width));
    }
    for (const std::string& column : schema.sparse_names) {
      sparse_.push_back(
          program.input(column, schema.weighted ? sparse_float_vector() : sparse_binary_vector()));
    }
  }

  void build() { add_loss(score(), options_.loss, unused_name("label")); }

 private:
  Value score() {
    if (options_.type == ModelType::kLinear) return linear();
    if (options_.type == ModelType::kMlp) {
      return deep(sparse_.empty() ? std::nullopt
                                  : std::optional(bags("", options_.dim, kEmbeddingInitializer)));
    }
    if (sparse_.empty()) {
      throw InputError("model.type: fm and deepfm need columns of ids; list them in data.sparse");
    }
    if (options_.loss == Loss::kSoftmax) {
      throw InputError("model.loss: fm and deepfm give one score, so they cannot take softmax");
    }
    // With one column, as in LIBSVM, there are no fields: a row's ids interact with each other, and
    // the deep part sees their sum.
    const bool fields = sparse_.size() > 1;
    const Value vectors =
        fields ? bags("", options_.dim, kEmbeddingInitializer)
               : embedding(sparse_[0], table(0, "", options_.dim, kEmbeddingInitializer));
    const Value first_order = linear();
    const Value fm = first_order + fm_interaction(vectors);
    return options_.type == ModelType::kFm ? fm : fm + deep(fields ? vectors : pool(vectors));
  }

  Value linear() {
    const Value base =
        dense_ ? fc(*dense_, outputs()) : program_.parameter("linear.b_0", {outputs()}, {});
    if (sparse_.empty()) return base;
    const Value weights = bags(".linear", outputs(), {});
    return (sparse_.size() > 1 ? pool(weights) : weights) + base;
  }

  Value deep(std::optional<Value> embedded) {
    Value x = embedded && dense_ ? concat(std::vector{*embedded, *dense_})
                                 : (embedded ? *embedded : *dense_);
    x = dropout(x, options_.input_dropout);
    for (size_t i = 0; i < options_.hidden.size(); ++i) {
      x = fc(x, options_.hidden[i], {.activation = options_.activation});
      if (!options_.dropout.empty()) x = dropout(x, options_.dropout[i]);
    }
    return fc(x, outputs());
  }

  Value table(size_t column, const std::string& suffix, size_t dim,
              const Initializer& initializer) {
    const std::string name = schema_.sparse_names[column] + suffix;
    if (!suffix.empty() && is_column(name)) {
      throw InputError("data.sparse: the column {} has the name of another's table; rename it",
                       name);
    }
    return program_.table({name, dim, initializer});
  }

  Value bags(const std::string& suffix, size_t dim, const Initializer& initializer) {
    std::vector<std::pair<Value, Value>> lookups;
    for (size_t i = 0; i < sparse_.size(); ++i) {
      lookups.emplace_back(sparse_[i], table(i, suffix, dim, initializer));
    }
    return embedding_bag(lookups);
  }

  size_t outputs() const { return outputs_of(options_, schema_); }

  bool is_column(const std::string& name) const {
    return std::count(schema_.sparse_names.begin(), schema_.sparse_names.end(), name) > 0;
  }

  std::string unused_name(std::string name) const {
    while (is_column(name)) name += '_';
    return name;
  }

  Program& program_;
  const ModelOptions& options_;
  const Schema& schema_;
  std::optional<Value> dense_;
  std::vector<Value> sparse_;
};

// Predicts each next token, or one label from the last state.
void build_gru(Program& program, const ModelOptions& options, const Schema& schema) {
  const InputType tokens = sequence_of(integer_value(schema.vocabulary.size() + 1));
  const std::string& name = schema.sparse_names[0];
  const Value text = program.input(name, tokens);
  // Embeddings are the GRU's only input, so they start at the size of its state.
  Value x = embedding(text, program.table({name, options.dim, {.spread = 1}, tokens.dim}));
  x = dropout(x, options.input_dropout);
  for (size_t i = 0; i < options.hidden.size(); ++i) {
    x = gru(x, options.hidden[i], {.reset = options.reset});
    if (!options.dropout.empty()) x = dropout(x, options.dropout[i]);
  }
  const size_t outputs = outputs_of(options, schema);
  if (!schema.next_token) return add_loss(fc(last(x), outputs), options.loss, "label");
  const Value scores = fc(x, outputs);
  program.set_loss(softmax_loss(scores, program.input("label", tokens)));
  program.set_output(softmax(last(scores)));
}

}  // namespace

Program build_model(const ModelOptions& options, const Schema& schema, uint64_t seed) {
  if (schema.dense_width == 0 && schema.sparse_names.empty()) {
    throw InputError("data: there is no column to learn from; set data.dense or data.sparse");
  }
  Program program(seed);
  if (options.type == ModelType::kGru) {
    build_gru(program, options, schema);
  } else {
    Builder(program, options, schema).build();
  }
  return program;
}

}  // namespace oarlock
