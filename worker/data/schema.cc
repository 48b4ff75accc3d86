#include "worker/data/schema.h"

#include <algorithm>
#include <cmath>

#include "common/core/error.h"
#include "common/core/limits.h"
#include "common/formats/checked_json.h"

namespace oarlock {

SparseColumn Schema::sparse_column(size_t index) const {
  if (!sparse_columns.empty()) return sparse_columns[index];
  return {.table = sparse_names[index], .list = weighted || is_text(), .weighted = weighted};
}

bool Schema::is_text() const {
  return sparse_names.size() == 1 && sparse_names[0] == "text" && column_names.empty() &&
         dense_width == 0 && !weighted;
}

void to_json(Json& json, const Schema& schema) {
  json = Json::object();
  json["dense_width"] = schema.dense_width;
  json["dense_names"] = schema.dense_names;
  json["sparse_names"] = schema.sparse_names;
  json["label_name"] = schema.label_name;
  json["column_names"] = schema.column_names;
  json["weighted"] = schema.weighted;
  json["classes"] = schema.classes;
  json["vocabulary"] = schema.vocabulary;
  json["next_token"] = schema.next_token;
  json["shift"] = schema.shift;
  json["factor"] = schema.factor;
}

void from_json(const Json& json, Schema& schema) {
  try {
    schema.dense_width = whole_number(json.at("dense_width"));
    json.at("dense_names").get_to(schema.dense_names);
    json.at("sparse_names").get_to(schema.sparse_names);
    json.at("label_name").get_to(schema.label_name);
    json.at("column_names").get_to(schema.column_names);
    json.at("weighted").get_to(schema.weighted);
    schema.classes = whole_number(json.at("classes"));
    // Schemas from before the text format lack these two.
    schema.vocabulary = json.value("vocabulary", std::vector<std::string>());
    schema.next_token = json.value("next_token", false);
    json.at("shift").get_to(schema.shift);
    json.at("factor").get_to(schema.factor);
  } catch (const std::exception& error) {
    throw InputError("the data schema is damaged: {}", error.what());
  }
  const auto fits = [&](size_t size) { return size == 0 || size == schema.dense_width; };
  if (schema.dense_width > limits::kColumns || schema.classes > limits::kClasses ||
      schema.sparse_names.size() > limits::kSparseColumns || !fits(schema.dense_names.size()) ||
      !fits(schema.shift.size()) || schema.factor.size() != schema.shift.size() ||
      schema.vocabulary.size() > limits::kVocabulary ||
      (schema.next_token && schema.classes != schema.vocabulary.size() + 1)) {
    throw InputError("the data schema is damaged: its sizes disagree or are past the limits");
  }
  if ((schema.next_token || !schema.vocabulary.empty()) && !schema.is_text()) {
    throw InputError("the data schema is damaged: it has tokens, but is not that of a text");
  }
  const auto finite = [](float value) { return std::isfinite(value); };
  if (!std::all_of(schema.shift.begin(), schema.shift.end(), finite) ||
      !std::all_of(schema.factor.begin(), schema.factor.end(), finite)) {
    throw InputError("the data schema is damaged: its transform is not finite");
  }
}

std::string schema_to_text(const Schema& schema) { return Json(schema).dump(); }

Schema schema_from_text(std::string_view text) {
  Json json;
  try {
    json = parse_json(text);
  } catch (const std::exception& error) {
    throw InputError("the data schema is damaged: {}", error.what());
  }
  return json.get<Schema>();
}

}  // namespace oarlock
