#include "serving/samples.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "common/formats/checked_json.h"
#include "worker/data/rows.h"

namespace oarlock {
namespace {

// Compares with a tolerance, because processors differ in the last bits.
bool agree(float here, float stored) {
  return std::abs(here - stored) <= 1e-4F * (1 + std::abs(stored));
}

constexpr size_t kSampleRows = 8;

// A number from 1 to 8, in a pattern that differs from row to row.
size_t small_number(size_t row, size_t column) { return 1 + (row + column * (1 + row % 7)) % 8; }

// A value within the spread that the column's transform was fitted on, if it has one.
double dense_value(const Schema& schema, size_t row, size_t column) {
  const double fraction = static_cast<double>(small_number(row, column)) / 8;
  if (schema.shift.empty() || schema.factor[column] == 0) return fraction;
  return schema.shift[column] + (fraction - 0.55) / schema.factor[column];
}

// Small numbers are ids that many models know, so the samples also reach their tables.
std::string id_text(const ColumnReading& reading, size_t number) {
  if (!reading.time_format.empty()) return fmt::format("2024-01-0{}", number);
  // A column with ids such as 007 refuses a number that is shorter than all of its training ids.
  const size_t width = std::min(reading.shortest, reading.padded_length);
  return fmt::format("{:0{}}", number, std::max<size_t>(width, 1));
}

Row table_row(const Schema& schema, size_t row) {
  Row fields;
  for (size_t i = 0; i < schema.sparse_names.size(); ++i) {
    const IdSource& source = schema.id_source(i);
    const std::string& name = schema.sparse_names[i];
    Field& field = fields[name] = id_text(schema.reading(name), small_number(row, i));
    if (const std::vector<double>& cuts = source.boundaries; !cuts.empty()) {
      const size_t at = row * cuts.size() / kSampleRows;
      field = (cuts[at] + (at + 1 < cuts.size() ? cuts[at + 1] : cuts[at] + 1)) / 2;
    }
    // A column of weights or of dense values may be an id as well, and then keeps its id.
    if (!source.weights_name.empty()) fields.try_emplace(source.weights_name, 0.5);
  }
  for (const auto& [name, first, length] : schema.dense_columns()) {
    fields.try_emplace(name, dense_value(schema, row, first));
    if (length == 0) continue;
    // As text, because a list of floats would not keep every bit on its way through Python.
    IdList vector;
    for (size_t i = first; i < first + length; ++i)
      vector.items.push_back(fmt::to_string(dense_value(schema, row, i)));
    fields[name] = std::move(vector);
  }
  return fields;
}

Row made_up_row(const DataOptions& options, const Schema& schema, const Program& program,
                size_t row) {
  if (has_named_values(options.format)) return table_row(schema, row);
  if (options.format == DataFormat::kIdx) {
    std::vector<float> values(schema.dense_width);
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(small_number(row, i));
    return {{"dense", values}};
  }
  if (options.format == DataFormat::kText) {
    std::string text;
    for (size_t i = 0; i < 4 && !schema.vocabulary.empty(); ++i) {
      if (i > 0 && options.tokens == TokenUnit::kWords) text += ' ';
      text += schema.vocabulary[small_number(row, i) % schema.vocabulary.size()];
    }
    return {{"text", text}};
  }
  size_t bound = SIZE_MAX;  // A program may take only so many of LIBSVM's indices.
  for (const TableSpec& table : program.specs().tables) {
    if (table.rows > 0) bound = std::min<size_t>(bound, table.rows);
  }
  return {{"features", IdList{{std::to_string(small_number(row, 0) % bound)}, {0.5F}}}};
}

}  // namespace

std::vector<SampleRow> made_up_samples(const Model& model, const OpenModel& stored) {
  std::vector<SampleRow> samples;
  if (!stored.scores_rows()) return samples;
  const DataOptions options = stored.data_options();
  const Schema schema = stored.schema();
  for (size_t i = 0; i < kSampleRows; ++i) {
    Row row = made_up_row(options, schema, stored.program(), i);
    std::vector<float> scores = model.predict(row);
    samples.push_back({std::move(row), std::move(scores)});
  }
  return samples;
}

std::vector<SampleRow> stored_samples(const OpenModel& model) {
  std::vector<SampleRow> samples;
  if (!model.scores_rows()) return samples;
  try {
    const Json scores = parse_json(model.notes().scores);
    for (Row& row : rows_from_json(model.notes().rows)) {
      SampleRow sample{std::move(row)};
      scores.at(samples.size()).get_to(sample.scores);
      samples.push_back(std::move(sample));
    }
  } catch (const std::exception&) {
    throw InputError("{} is damaged: its sample rows cannot be read", model.path().string());
  }
  return samples;
}

BundleNotes notes_with_scores(const std::shared_ptr<const OpenModel>& model) {
  if (model->is_plain_export()) model->require_scores_rows();
  // A bundle's own samples are not passed on: those of version 1 are training rows.
  std::vector<Row> rows;
  Json scores = Json::array();
  for (SampleRow& sample : made_up_samples(Model(model, 1), *model)) {
    if (!std::ranges::all_of(sample.scores, [](float x) { return std::isfinite(x); })) {
      throw InputError("{} is not fit to serve: its output for the row {} is not finite",
                       model->path().string(),
                       Json::parse(rows_to_json({&sample.row, 1}))[0].dump());
    }
    rows.push_back(std::move(sample.row));
    scores.push_back(sample.scores);
  }
  BundleNotes notes = model->notes();
  notes.rows = rows_to_json(rows);
  notes.scores = scores.dump();
  return notes;
}

void check_samples(const std::shared_ptr<const OpenModel>& bundle) {
  const std::vector<SampleRow> samples = stored_samples(*bundle);
  if (samples.empty()) return;
  const Model model(bundle, 1);
  for (size_t i = 0; i < samples.size(); ++i) {
    const std::vector<float> here = model.predict(samples[i].row);
    if (std::ranges::equal(here, samples[i].scores, agree)) continue;
    throw Error("sample {} of {} scores {} here, but {} where it was exported", i,
                bundle->path().string(), fmt::join(here, ","), fmt::join(samples[i].scores, ","));
  }
}

}  // namespace oarlock
