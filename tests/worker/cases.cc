#include "tests/worker/cases.h"

#include "worker/graph/blocks.h"
#include "worker/models/models.h"

namespace oarlock {
namespace {

Value bag(Value ids, Value table, const char* mode) {
  return embedding_bag(std::vector{std::pair(ids, table)}, mode);
}

Value sampled(Parts p, size_t nesting, bool corrects) {
  const Value table = p.table(19);
  const Value ids = p.fresh({InputKind::kInteger, 0, nesting});
  const Value drawn = p.fresh(shared_rows_of(integer_value()));
  const Value query = p.rows(19, nesting);
  std::optional<Value> correction;
  if (corrects) correction = p.fresh(shared_rows_of(dense_vector(1)));
  return sampled_softmax_loss(query, {embedding(ids, table), ids}, {embedding(drawn, table), drawn},
                              correction);
}

// A sequence whose rows repeat, which a recurrent layer then multiplies once each.
Value few_tokens(Parts p) { return embedding(p.fresh(sequence_of(integer_value(2))), p.table(5)); }

Case model_case(const std::string& name, ModelType type, Loss loss, const Schema& schema) {
  return {name, [=](Parts p) {
            p.program = build_model({type, loss, 3, {5, 4}, "tanh", {0.25, 0.25}, 0.1}, schema, 1);
            return Value{&p.program, *p.program.loss()};
          }};
}

}  // namespace

std::vector<Case> cases() {
  const Schema table{.dense_width = 2, .sparse_names = {"a", "label", "c"}, .classes = 3};
  const Schema libsvm{.sparse_names = {"features"}, .weighted = true, .classes = 3};
  const Schema lists{.dense_width = 2,
                     .sparse_names = {"item", "history", "tags", "likes"},
                     .sparse_columns = {{"item"},
                                        {"item", Pooler::kGru, true},
                                        {"tags", Pooler::kMean, true, true},
                                        {"item", Pooler::kMean, true}}};
  std::vector<Case> all = {
      {"fc", [](Parts p) { return fc(p.rows(5), 19); }},
      {"fc_without_bias", [](Parts p) { return fc(p.fields(2, 3), 4, {.bias = false}); }},
      {"fc_on_a_sequence", [](Parts p) { return fc(p.rows(3, 1), 2); }},
      {"fc_shared",
       [](Parts p) {
         return fc(fc(p.rows(3), 3, {"tanh", "w"}), 3, {"none", "w"});
       }},
      {"dropout", [](Parts p) { return dropout(p.rows(19), 0.4); }},
      {"softmax", [](Parts p) { return softmax(p.fields(2, 19)); }},
      {"concat",
       [](Parts p) {
         return concat(std::vector{p.rows(3), p.fresh(dense_vector(2)), p.fields(2, 2)});
       }},
      {"add_broadcast", [](Parts p) { return p.fields(2, 19) + p.fixed({19}); }},
      {"subtract_broadcast",
       [](Parts p) {
         return p.fixed({2, 1}) - p.rows(19);
       }},
      {"multiply_broadcast", [](Parts p) { return p.fields(3, 1) * p.rows(19); }},
      {"multiply_by_itself",
       [](Parts p) {
         const Value x = p.rows(19);
         return x * x + x;
       }},
      {"divide", [](Parts p) { return p.rows(19) / activation(p.rows(1), "sigmoid"); }},
      {"embedding_weighted",
       [](Parts p) { return embedding(p.fresh(sparse_float_vector()), p.table(19)); }},
      {"bag_sum", [](Parts p) { return bag(p.fresh(sparse_float_vector()), p.table(16), "sum"); }},
      {"bag_nested",
       [](Parts p) {
         return bag(p.fresh(sequence_of(sparse_float_vector())), p.table(1), "mean");
       }},
      {"table_shared",
       [](Parts p) {
         const Value shared = p.table(3);
         return bag(p.fresh(sparse_binary_vector()), shared, "sum") *
                embedding(p.fresh(integer_value()), shared);
       }},
      {"pool_items", [](Parts p) { return pool(pool(p.rows(19, 2), "mean")); }},
      {"pool_fields", [](Parts p) { return pool(p.fields(3, 19), "mean"); }},
      {"fm_items", [](Parts p) { return fm_interaction(p.rows(19, 1)); }},
      {"fm_fields", [](Parts p) { return fm_interaction(p.fields(3, 19)); }},
      {"pairwise_dots", [](Parts p) { return pairwise_dots(p.fields(4, 19)); }},
      {"squared_loss", [](Parts p) { return squared_loss(p.rows(19), p.rows(19)); }},
      {"logistic_loss",
       [](Parts p) { return logistic_loss(p.rows(19), activation(p.rows(19), "sigmoid")); }},
      {"softmax_loss",
       [](Parts p) { return softmax_loss(p.rows(19), p.fresh(integer_value(19))); }},
      {"constant", [](Parts p) { return constant(p.program, 3) * p.rows(2); }},
      {"exp", [](Parts p) { return activation(p.rows(19), "exp"); }},
      {"log", [](Parts p) { return activation(activation(p.rows(19), "sigmoid"), "log"); }},
      {"sqrt", [](Parts p) { return activation(activation(p.rows(19), "sigmoid"), "sqrt"); }},
      {"layer_norm", [](Parts p) { return layer_norm(p.fields(2, 19)); }},
      {"reshape",
       [](Parts p) {
         return reshape(p.rows(6), {3, 2}) * p.fixed({2});
       }},
      {"slice_inner", [](Parts p) { return slice(p.fields(3, 4), 1, 1, 3); }},
      {"slice_outer", [](Parts p) { return slice(p.fields(3, 4), 0, 2, 3); }},
      {"transpose",
       [](Parts p) {
         return transpose(reshape(p.rows(68), {2, 17, 2}));
       }},
      {"matmul_by_parameter",
       [](Parts p) {
         return matmul(p.fields(2, 3), p.fixed({3, 4}));
       }},
      {"matmul_by_row", [](Parts p) { return matmul(p.fields(2, 3), p.fields(3, 4)); }},
      {"matmul_of_parameter",
       [](Parts p) {
         return matmul(p.fixed({2, 3}), p.fields(3, 4));
       }},
      {"matmul_of_parameters",
       [](Parts p) {
         return p.rows(4) * matmul(p.fixed({3}), p.fixed({3, 4}));
       }},
      {"reduce_sum", [](Parts p) { return reduce(p.fields(3, 19), "sum", 1); }},
      {"reduce_mean", [](Parts p) { return reduce(p.fields(3, 19), "mean", 0); }},
      {"reduce_max",
       [](Parts p) {
         return reduce(reshape(p.rows(54), {2, 3, 9}), "max", 1);
       }},
      {"sum_and_mean",
       [](Parts p) {
         const Value w = p.fixed({3, 7});
         return p.rows(2) * sum(w * w) + mean(w);
       }},
      {"last", [](Parts p) { return last(p.rows(3, 2)); }},
      {"reverse", [](Parts p) { return reverse(p.rows(3, 2)); }},
      {"shift", [](Parts p) { return shift(p.rows(3, 1)); }},
      {"repeat",
       [](Parts p) {
         const Value items = p.rows(19, 2);
         return repeat(p.rows(19, 1), items) * items;
       }},
      {"positions",
       [](Parts p) {
         const Value items = p.rows(19, 1);
         const Value early = items * positions(p.fixed({3, 19}), items);
         return early + positions(p.fixed({9, 19}), items, true);
       }},
      {"take_tied",
       [](Parts p) {
         const Value matrix = p.fixed({6, 19});
         const Value rows = take(matrix, p.fresh(sequence_of(integer_value(6))));
         return matmul(rows, transpose(matrix));
       }},
      {"id_mask",
       [](Parts p) {
         const Value ids = p.fresh(sequence_of(integer_value(3)));
         const Value mask = id_mask(ids, 1);
         return embedding(ids, p.table(3)) * mask;
       }},
      {"comparisons",
       [](Parts p) {
         const Value a = p.fresh(dense_vector(19));
         const Value b = p.fresh(dense_vector(1));
         const Value flags =
             concat(std::vector{greater(a, b), greater_equal(a, a), equal(a, b), equal(b, b)});
         return flags * p.rows(1);
       }},
      {"pool_max", [](Parts p) { return pool(p.rows(19, 1), "max"); }},
      {"pool_max_fields", [](Parts p) { return pool(p.fields(3, 19), "max"); }},
      {"sequence_softmax", [](Parts p) { return sequence_softmax(p.rows(3, 1)); }},
      {"attention",
       [](Parts p) {
         const std::vector parts = {p.rows(38, 1), p.rows(38, 1), p.rows(38, 1)};
         return attention(parts[0], parts[1], parts[2], 2);
       }},
      {"attention_causal",
       [](Parts p) {
         const Value x = p.rows(35, 2);
         return attention(x, x, p.fresh({InputKind::kDense, 35, 2}), 1, true);
       }},
      {"attention_fields",
       [](Parts p) {
         const Value x = p.fields(19, 4);
         return attention(x, x, x, 2);
       }},
      {"attention_pool",
       [](Parts p) {
         const Value items = p.rows(3, 1);
         return attention_pool(items, p.rows(3), 5);
       }},
      {"transformer",
       [](Parts p) {
         return transformer(p.rows(6, 1), {"", 2, 5, true, 0.25});
       }},
      {"cross",
       [](Parts p) {
         const Value x = p.rows(5);
         return cross(x, cross(x, x), 2);
       }},
      {"prelu", [](Parts p) { return prelu(p.fields(2, 19)); }},
      {"batch_norm", [](Parts p) { return batch_norm(p.rows(19), {.group = 3, .epsilon = 0.1}); }},
      {"batch_norm_of_input",
       [](Parts p) { return batch_norm(p.fresh(dense_vector(3)), {.group = 8}); }},
      {"masked",
       [](Parts p) {
         return p.program.apply("masked", {p.rows(3), p.fresh(dense_vector(3))});
       }},
      {"sampled_softmax", [](Parts p) { return sampled(p, 0, true); }},
      {"sampled_softmax_of_items", [](Parts p) { return sampled(p, 1, false); }},
      {"lstm", [](Parts p) { return lstm(p.rows(2, 1), 9); }},
      {"lstm_reversed", [](Parts p) { return lstm(p.rows(2, 2), 3, "", true); }},
      {"lstm_of_few_tokens", [](Parts p) { return lstm(few_tokens(p), 9); }},
      {"gru_of_few_tokens",
       [](Parts p) {
         return gru(few_tokens(p), 9, {"g", "after"});
       }},
      {"gru_reversed", [](Parts p) { return gru(p.rows(2, 1), 3, {.reverse = true}); }},
      {"fc_sparse", [](Parts p) { return fc(p.fresh(sparse_float_vector(6)), 3, {"tanh"}); }},
      {"fc_integer", [](Parts p) { return fc(p.fresh(sequence_of(integer_value(6))), 3); }},
      {"gru_nested", [](Parts p) { return gru(last(gru(p.rows(2, 2), 2)), 3); }},
      model_case(
          "gru_next_token", ModelType::kGru, Loss::kSoftmax,
          {.sparse_names = {"text"}, .classes = 3, .vocabulary = {"a", "b"}, .next_token = true}),
      model_case("gru_label", ModelType::kGru, Loss::kLogistic,
                 {.sparse_names = {"text"}, .vocabulary = {"a", "b"}}),
      model_case("linear", ModelType::kLinear, Loss::kSoftmax, table),
      model_case("linear_libsvm", ModelType::kLinear, Loss::kLogistic, libsvm),
      model_case("mlp", ModelType::kMlp, Loss::kSquared, table),
      model_case("mlp_libsvm", ModelType::kMlp, Loss::kSoftmax, libsvm),
      model_case("fm", ModelType::kFm, Loss::kSquared, table),
      model_case("deepfm", ModelType::kDeepFm, Loss::kLogistic, table),
      model_case("deepfm_libsvm", ModelType::kDeepFm, Loss::kLogistic, libsvm),
      model_case("deepfm_lists", ModelType::kDeepFm, Loss::kLogistic, lists),
      model_case("deepfm_one_gru", ModelType::kDeepFm, Loss::kLogistic,
                 {.sparse_names = {"a"}, .sparse_columns = {{"a", Pooler::kGru, true, true}}}),
      model_case("dlrm", ModelType::kDlrm, Loss::kSoftmax, table),
      model_case("dlrm_of_ids", ModelType::kDlrm, Loss::kSquared, {.sparse_names = {"a", "b"}}),
  };
  for (const std::string function : {"relu", "sigmoid", "tanh", "gelu", "abs", "log_sigmoid"}) {
    all.push_back({function, [=](Parts p) { return activation(p.rows(19), function); }});
    all.push_back({"fc_" + function, [=](Parts p) { return fc(p.rows(3), 19, {function}); }});
  }
  for (const std::string reset : {"before", "after", "none"}) {
    all.push_back({"gru_" + reset, [=](Parts p) {
                     return gru(p.rows(2, 1), 9, {"g", reset}, p.rows(9));
                   }});
    all.push_back({"gru_unit_" + reset, [=](Parts p) {
                     return gru_unit(p.rows(2), p.rows(9), 9, {"g", reset});
                   }});
  }
  return all;
}

void build(const Case& c, Program& program) {
  Parts parts{program};
  const Value flat = concat(std::vector{c.build(parts)});
  program.set_loss(flat *
                   parts.fresh({InputKind::kDense, flat.type().width(), flat.type().rows->depth}));
}

}  // namespace oarlock
