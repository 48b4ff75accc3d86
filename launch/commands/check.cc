// `oarlock check`: what a job would read, and what its model would take.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <numeric>

#include "common/core/text.h"
#include "launch/commands/column_report.h"
#include "launch/commands/commands.h"
#include "launch/commands/output.h"
#include "launch/commands/spill_estimate.h"
#include "launch/online/follower.h"
#include "launch/run/prepare.h"
#include "launch/runtime/candidates.h"
#include "launch/runtime/memory_limit.h"
#include "launch/runtime/preparation.h"
#include "launch/runtime/pretrained.h"
#include "launch/runtime/reading.h"
#include "launch/runtime/supervisor.h"
#include "launch/runtime/warm_start.h"
#include "pserver/store/store.h"
#include "pserver/table/spill_index.h"
#include "worker/backend/binding.h"
#include "worker/backend/table_groups.h"
#include "worker/data/column_statistics.h"
#include "worker/data/distinct_ids.h"
#include "worker/data/rows.h"

namespace oarlock {
namespace {

constexpr size_t kShownRows = 3;
constexpr size_t kShownItems = 8;  // The items shown of a list in text. JSON has them all.
constexpr size_t kScannedRows = 1024;

struct TableMemory {
  uint64_t rows;
  uint64_t bytes;
};

// What the servers together hold of a table that is sent this many different ids.
TableMemory table_memory(const Job& job, const ParameterSpecs& specs, size_t table, uint64_t ids) {
  // An upper bound: which ids min_count and evict_after_steps keep out is not known.
  const TableBounds bounds = bounds_for(job.tables, specs)[table];
  const uint64_t most = bounds.max_rows > 0 ? bounds.max_rows : ids;
  const uint64_t rows = std::min(ids, most);
  const uint64_t waiting =
      bounds.admits_all() ? 0 : std::min(ids, TableBounds::kWaitingPerRow * most);
  return {rows, rows * row_bytes(row_shape(job.optimizers.table, bounds), specs.tables[table].dim) +
                    waiting * row_bytes(kCountShape, 1)};
}

// For each of the program's tables, about how many different ids an epoch looks up in it.
// `uses` may be null.
std::vector<uint64_t> count_ids(const Program& program, const Dataset& data, SampledUses* uses,
                                const std::function<void(uint64_t rows)>& progress) {
  const Binding binding(program, data.schema());
  std::vector<DistinctIds> inputs(program.inputs().size());
  std::vector<DistinctIds> tables(program.specs().tables.size());
  const TableGroups groups(program);
  std::vector<uint64_t> rows;
  BoundSamples bound;
  Feed feed;
  for (uint64_t first = 0; !tables.empty() && first < data.rows(); first += rows.size()) {
    rows.resize(std::min<uint64_t>(kScannedRows, data.rows() - first));
    std::iota(rows.begin(), rows.end(), first);
    data.read(rows, bound.samples);
    binding.bind(bound, feed);
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i].add(feed.inputs[i].ids);
    for (size_t t = 0; uses != nullptr && t < tables.size(); ++t) {
      for (const size_t input : groups.inputs_of[t]) uses->add(t, feed.inputs[input].ids);
    }
    progress(first);
  }
  const std::vector<Node>& nodes = program.nodes();
  for (const Node& node : nodes) {
    // An operator takes a table just after the ids that look into it.
    for (size_t i = 1; i < node.inputs.size(); ++i) {
      const Node& ids = nodes[node.inputs[i - 1]];
      const Node& table = nodes[node.inputs[i]];
      if (table.kind == Node::Kind::kTable && ids.kind == Node::Kind::kInput) {
        tables[table.index].add(inputs[ids.index]);
      }
    }
  }
  std::vector<uint64_t> counts(tables.size());
  for (size_t i = 0; i < tables.size(); ++i) counts[i] = tables[i].estimate();
  return counts;
}

// The double that prints as `value` does.
double shortest(float value) { return std::strtod(fmt::to_string(value).c_str(), nullptr); }

Json numbers(std::span<const float> values) {
  Json list = Json::array();
  for (const float value : values) list.push_back(shortest(value));
  return list;
}

bool has_one_label(const DataOptions& options, const Schema& schema) {
  return !schema.next_token && schema.tasks.empty() && !options.unlabelled;
}

Json describe_columns(const Job& job, const Dataset& data, const DataStatistics& statistics) {
  const DataOptions& options = job.data;
  const Schema& schema = data.schema();
  const bool built_in = job.model.type != ModelType::kProgram;  // A program has its own tables.
  Json columns = Json::array();
  const auto add = [&](const std::string& name, const char* kind,
                       const ColumnStatistics& values) -> Json& {
    Json& column = columns.emplace_back(Json{{"name", name}, {"kind", kind}});
    describe_values(values, data.rows(), column);
    if (const FieldType type = schema.reading(name).type; type != FieldType::kAuto)
      column["type"] = kFieldTypeNames[static_cast<size_t>(type)];
    return column;
  };
  const auto transform = [&](size_t i) {
    const Transform own = schema.transforms.empty() ? options.transform : schema.transforms[i];
    return kTransformNames[static_cast<size_t>(own)];
  };
  for (size_t i = 0; i < schema.tasks.size(); ++i) {
    const TaskLabel& task = schema.tasks[i];
    Json& column = add(task.column, "label", statistics.tasks[i]);
    column["task"] = task.name;
    if (!task.class_names.empty()) column["classes"] = task.class_names;
  }
  if (has_one_label(options, schema))
    add(schema.label_name.empty() ? "label" : schema.label_name, "label", statistics.label);
  if (!schema.class_names.empty()) columns[0]["classes"] = schema.class_names;
  if (schema.sample_weights) add(schema.weight_name, "weight", statistics.weight);
  if (options.format == DataFormat::kIdx) {
    columns.push_back({{"name", "dense"},
                       {"kind", "dense"},
                       {"type", "number"},
                       {"missing", 0},
                       {"transform", transform(0)}});
  }
  for (size_t i = 0; const DenseColumn& dense : schema.dense_columns()) {
    Json& column = add(dense.name, "dense", statistics.dense[i++]);
    column["transform"] = transform(dense.first);
    if (dense.length > 0) column["length"] = dense.length;
  }
  for (size_t i = 0; i < schema.sparse_names.size(); ++i) {
    const SparseColumn ids = schema.sparse_column(i);
    const IdSource& source = schema.id_source(i);
    Json& column = add(schema.sparse_names[i],
                       source.bucketed ? "bucket"
                       : ids.list      ? "list"
                                       : "id",
                       statistics.sparse[i]);
    if (built_in) column["table"] = ids.table;
    if (schema.is_text()) column["type"] = "text";
    if (built_in && ids.list && !schema.is_text())
      column["pool"] = kPoolerNames[static_cast<size_t>(ids.pool)];
    if (!ids.query.empty()) column["query"] = ids.query;
    if (ids.weighted) column["weighted"] = true;
    if (source.bucketed) column["boundaries"] = source.boundaries;
  }
  return columns;
}

// One entry for each of `describe_columns`. `raw` has the file's fields by name.
Json describe_row(const DataOptions& options, const Dataset& data, uint64_t row, const Json& raw) {
  const Schema& schema = data.schema();
  Samples sample;
  data.read({&row, 1}, sample);
  Json fields = Json::array();
  const auto add = [&](const std::string& name) -> Json& {
    Json& field = fields.emplace_back(Json{{"column", name}});
    if (raw.contains(name)) field["raw"] = raw[name];
    return field;
  };
  for (size_t i = 0; i < schema.tasks.size(); ++i) {
    const float label = sample.task_labels[i];
    add(schema.tasks[i].column)["value"] = std::isnan(label) ? Json() : Json(shortest(label));
  }
  if (has_one_label(options, schema)) {
    add(schema.label_name.empty() ? "label" : schema.label_name)["value"] =
        shortest(sample.labels[0]);
  }
  if (schema.sample_weights) add(schema.weight_name)["value"] = shortest(sample.weights[0]);
  if (options.format == DataFormat::kIdx) add("dense")["value"] = numbers(sample.dense);
  for (const auto& [name, first, length] : schema.dense_columns()) {
    add(name)["value"] =
        length > 0 ? numbers({&sample.dense[first], length}) : Json(shortest(sample.dense[first]));
  }
  for (size_t i = 0; i < schema.sparse_names.size(); ++i) {
    const IdLists& lists = sample.sparse[i];
    Json& field = add(schema.sparse_names[i]);
    field["ids"] = std::vector(lists.ids.begin(), lists.ids.end());
    if (schema.sparse_column(i).weighted) field["weights"] = numbers(lists.weights);
  }
  return fields;
}

void describe_model(const Job& job, const ParameterSpecs& specs, std::span<const uint64_t> ids,
                    const Pretrained& pretrained, size_t servers, Json& report) {
  uint64_t dense = 0;
  for (const DenseSpec& spec : specs.dense) dense += element_count(spec.shape);
  Json tables = Json::array();
  uint64_t parameters = dense;
  uint64_t table_bytes = 0;
  for (size_t i = 0; i < specs.tables.size(); ++i) {
    const TableSpec& spec = specs.tables[i];
    const uint64_t loaded = pretrained.rows(spec.name);
    const bool stays = loaded > 0 && rate_of(rates_for(job.tables, specs), spec.name).frozen;
    const auto [rows, bytes] = table_memory(job, specs, i, std::max(loaded, stays ? 0 : ids[i]));
    tables.push_back({{"name", spec.name},
                      {"dim", spec.dim},
                      {"ids", ids[i]},
                      {"rows", rows},
                      {"bytes", bytes}});
    parameters += rows * spec.dim;
    table_bytes += bytes;
  }
  // With a delay the servers also keep the weights of one step earlier.
  const size_t planes = plane_count(job.optimizers.dense) + job.trainer.delay;
  const uint64_t dense_bytes = dense * sizeof(float) * planes;
  report["model"] = {{"parameters", parameters}, {"dense_parameters", dense}, {"tables", tables}};
  report["memory"] = {{"dense_bytes", dense_bytes},
                      {"table_bytes", table_bytes},
                      {"total_bytes", dense_bytes + table_bytes},
                      {"servers", servers},
                      {"server_bytes", divide_up(dense_bytes + table_bytes, servers)}};
}

// `report` has the model's part already.
void describe_spill(const Job& job, const Program& program, const SampledUses& uses, Json& report) {
  const std::vector<TableBounds> bounds = bounds_for(job.tables, program.specs());
  std::vector<size_t> sharers(bounds.size(), 1);  // The tables that share an entry of the index.
  for (const std::vector<size_t>& set : tables_sharing_ids(program)) {
    for (const size_t t : set) sharers[t] = set.size();
  }
  std::vector<TableCosts> tables;
  for (size_t t = 0; t < bounds.size(); ++t) {
    const Json& table = report["model"]["tables"][t];
    tables.push_back({table["rows"],
                      table["bytes"].get<double>() / std::max(1.0, table["rows"].get<double>()),
                      SpillIndex::bytes_per_id(bounds[t].evicts() ? sharers[t] : 0) /
                          static_cast<double>(sharers[t])});
  }
  Json& memory = report["memory"];
  const size_t servers = memory["servers"];
  const uint64_t each = job.server_memory > 0 ? job.server_memory : default_memory_limit(servers);
  const uint64_t all = std::min(each, UINT64_MAX / servers) * servers;
  const uint64_t room = all - std::min(all, memory["dense_bytes"].get<uint64_t>());
  const SpillEstimate estimate = estimate_spill(
      uses, tables, room, divide_up(report["rows"].get<uint64_t>(), job.trainer.batch));
  memory["spill"] = {{"server_memory", each},
                     {"memory_rows", estimate.memory_rows},
                     {"spilled_rows", estimate.spilled_rows},
                     {"index_bytes", estimate.index_bytes},
                     {"disk_bytes", estimate.disk_bytes},
                     {"miss_rate", estimate.miss_rate},
                     {"fits", room > 0 && estimate.index_bytes <= room}};
}

std::string in_units(const Json& bytes) {
  auto size = bytes.get<double>();
  if (size < 1024) return fmt::format("{} B", size);
  const char* unit = "KMGTPE";
  for (size /= 1024; size >= 1024; size /= 1024) ++unit;
  return fmt::format("{:.1f} {}iB", size, *unit);
}

// Hashes are in hex, as the manual has them.
std::string show(const Json& value, bool ids = false) {
  if (value.is_string()) return quote(value.get<std::string>());
  if (ids && value.is_number() && value > UINT32_MAX) {
    return fmt::format("{:#018x}", value.get<Id>());
  }
  if (value.is_null()) return "missing";
  if (!value.is_array()) return value.dump();
  std::vector<std::string> items;
  for (size_t i = 0; i < std::min(value.size(), kShownItems); ++i)
    items.push_back(show(value[i], ids));
  if (value.size() > kShownItems) items.push_back(fmt::format("... {} in all", value.size()));
  return fmt::format("[{}]", fmt::join(items, ", "));
}

std::string columns_as_text(const Json& columns) {
  std::string text = "\ncolumns\n";
  for (const Json& column : columns) {
    text += fmt::format("  {:<22} {}", show(column["name"]), column["kind"].get<std::string>());
    if (column.contains("weighted")) text += ", weighted";
    for (const char* key :
         {"task", "classes", "length", "transform", "pool", "query", "table", "boundaries"}) {
      if (column.contains(key) && column[key] != column["name"]) {
        text += fmt::format(", {} {}", key, show(column[key]));
      }
    }
    text += '\n' + values_as_text(column);
  }
  return text;
}

std::string spill_as_text(const Json& spill) {
  const std::string limit = "with " + in_units(spill["server_memory"]) + " for each server";
  if (!spill["fits"]) {
    return fmt::format(
        "\nspill: {} the job does not fit, since the index of spilled rows alone takes {}; raise "
        "cluster.server_memory, or add servers",
        limit, in_units(spill["index_bytes"]));
  }
  if (spill["spilled_rows"] == 0) return fmt::format("\nspill: {}, all rows stay in memory", limit);
  return fmt::format(
      "\nspill: {}, about {} rows in memory, and {} on disk ({}, with {} of index in memory); miss "
      "rate about {:.1f}%",
      limit, show(spill["memory_rows"]), show(spill["spilled_rows"]), in_units(spill["disk_bytes"]),
      in_units(spill["index_bytes"]), 100 * spill["miss_rate"].get<double>());
}

std::string as_text(const Json& report) {
  std::string text = counted(report["rows"], "row") + " to train on";
  if (report.contains("valid_rows"))
    text += fmt::format(", {} to validate on", show(report["valid_rows"]));
  if (report.contains("candidate_rows"))
    text += ", " + counted(report["candidate_rows"], "candidate");
  text += "\n" + columns_as_text(report["columns"]);
  for (size_t i = 0; i < report["first_rows"].size(); ++i) {
    text += fmt::format("\nrow {}\n", i);
    for (const Json& field : report["first_rows"][i]) {
      text += fmt::format(
          "  {:<22} {:<24} -> {}{}\n", show(field["column"]),
          field.contains("raw") ? show(field["raw"]) : "",
          field.contains("ids") ? "ids " + show(field["ids"], true) : show(field["value"]),
          field.contains("weights") ? ", weights " + show(field["weights"]) : "");
    }
  }
  const Json& model = report["model"];
  text += fmt::format("\nmodel: {} parameters, of which {} are dense\n", show(model["parameters"]),
                      show(model["dense_parameters"]));
  for (const Json& table : model["tables"]) {
    text += fmt::format("  table {:<28} about {} rows of {}: {}\n", show(table["name"]),
                        show(table["rows"]), show(table["dim"]), in_units(table["bytes"]));
  }
  const Json& memory = report["memory"];
  text += fmt::format("\nmemory with optimizer state: {} dense + {} in tables = {}",
                      in_units(memory["dense_bytes"]), in_units(memory["table_bytes"]),
                      in_units(memory["total_bytes"]));
  if (memory["servers"] > 1) {
    text += fmt::format(", or {} on each of {} servers", in_units(memory["server_bytes"]),
                        show(memory["servers"]));
  }
  if (memory.contains("spill")) text += spill_as_text(memory["spill"]);
  return text + "\n";
}

}  // namespace

void check_command(const TrainArguments& arguments, Log& log) {
  Job job = read_job(arguments);
  if (job.follow) job.train_files.files = first_followed_files(job);
  refuse_unused_keys(job);
  require_own_model(job);
  require_separate_validation(job);
  Supervisor signals;
  const auto poll = [&] { signals.poll(); };
  ThreadPool pool(arguments.threads > 0 ? arguments.threads : available_cores());
  std::optional<ScratchFolder> scratch;
  const Path folder = job.cache ? Path() : scratch.emplace().path();
  std::optional<WarmStart> warm_start;
  CacheRequest request = training_request(job, folder);
  if (!job.init_from.empty()) request.inherited = warm_start.emplace(job, poll).schema();
  const Dataset data(build_cache_with_progress(request, pool, log, poll));
  request.inherited = nullptr;
  const Schema& schema = data.schema();
  const Program program = program_for(job, schema);
  if (warm_start) warm_start->match(job, program, &schema, log);
  const Pretrained pretrained(job, program, &data, warm_start ? &*warm_start : nullptr, log, poll);
  Json report = {{"rows", data.rows()}};
  const size_t shown = std::min<uint64_t>(kShownRows, data.rows());
  const Json raw = Json::parse(rows_to_json(first_rows(request, schema, shown, true)));
  for (size_t i = 0; i < raw.size(); ++i) {
    report["first_rows"].push_back(describe_row(job.data, data, i, raw[i]));
  }
  if (const auto valid = build_validation(job, folder, data, false, pool, log, poll)) {
    report["valid_rows"] = Dataset(*valid).rows();
  }
  if (const auto candidates = prepare_candidates(job, program, folder, data, pool, log, poll))
    report["candidate_rows"] = Dataset(*candidates).rows();
  const auto progress = [&](const char* what) {
    return [&, what](uint64_t done) {
      poll();
      log.progress(fmt::format("counting {}: {}%", what, 100 * done / data.rows()));
    };
  };
  report["columns"] =
      describe_columns(job, data, gather_statistics(request, data, pool, progress("values")));
  scratch.reset();  // The cache stays mapped.

  SampledUses uses;
  const std::vector<uint64_t> ids =
      count_ids(program, data, job.spill.empty() ? nullptr : &uses, progress("ids"));
  log.clear_progress();
  describe_model(job, program.specs(), ids, pretrained, std::max<size_t>(1, arguments.servers),
                 report);
  if (!job.spill.empty()) describe_spill(job, program, uses, report);
  print(arguments.json ? report.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n"
                       : as_text(report));
}

}  // namespace oarlock
