#include "serving/open_model.h"

#include <algorithm>

#include "common/core/storage/storage.h"
#include "common/formats/evaluation_options.h"
#include "common/formats/export.h"
#include "worker/data/reading_keys.h"
#include "worker/graph/layers.h"
#include "worker/graph/tasks.h"

namespace oarlock {
namespace {

// The keys that decide what a file's rows mean, and what is measured on them. The rest would tie a
// bundle to where and how its model was trained.
std::string reading_keys(const std::string& job) {
  if (job == "null") return job;
  SettingMap settings = settings_from_json(job);
  std::erase_if(settings, [](const auto& entry) {
    const std::string& key = entry.first;
    if (key.starts_with("tasks.") || key.starts_with("eval."))
      return key == "eval.candidates" || key == "eval.window";
    if (key == "train.early_stopping_metric")
      return !is_measured_on_request(Settings(SettingMap{entry}).text(key, {}));
    if (!key.starts_with("data.")) return key != "model.loss" && key != "model.classes";
    const Names others = {"data.train",
                          "data.valid",
                          "data.cache",
                          "data.shuffle_buffer",
                          "data.follow",
                          "data.settle_seconds",
                          "data.max_wait_seconds",
                          "data.spool_size"};
    return std::ranges::any_of(others, [&](auto prefix) { return key.starts_with(prefix); });
  });
  return settings_to_json(settings);
}

DataOptions parse_reading_keys(const std::string& reading) {
  Settings s(settings_from_json(reading));
  DataOptions options = parse_reading(s);
  if (options.tasks.empty() && !options.unlabelled)
    parse_label_values(s, static_cast<LabelKind>(s.choice("model.loss", {}, kLossNames)), options);
  return options;
}

// A safetensors file opens with the length of a JSON object.
void refuse_other_files(const Path& path) {
  const MappedFile file(path, MappedFile::Fetch::kOnDemand);
  file.fetch(0, sizeof(uint64_t) + 1);
  if (file.text().size() > sizeof(uint64_t) && file.text()[sizeof(uint64_t)] == '{') return;
  throw InputError("{} is not a run folder, a checkpoint or a bundle", path.string());
}

}  // namespace

OpenModel::OpenModel(const Path& path, Bundle::Verify verify, const Poll& poll, Pick pick) {
  const StorageWait wait(poll);
  if (file_info(path)) {
    refuse_other_files(path);
    open_bundle(path, verify, poll);
  } else if (is_published_folder(path)) {
    folder_ = path;
    open_published(verify, poll);
  } else {
    saved_ = std::make_shared<SavedModel>(path, poll, pick);
    const Manifest& manifest = saved_->checkpoint.manifest();
    set_program(saved_->program);
    notes_ = {manifest.step, manifest.samples, reading_keys(manifest.job)};
  }
}

void OpenModel::set_program(Program program) {
  infer_output(program);  // A script need not have set one.
  program_ = std::make_shared<Program>(std::move(program));
}

void OpenModel::open_bundle(const Path& path, Bundle::Verify verify, const Poll& poll) {
  bundle_ = std::make_shared<Bundle>(path, verify, poll);
  set_program(program_from_json(bundle_->program(), path.string()));
  notes_ = bundle_->notes().value_or(BundleNotes());
}

// The publisher may replace the files while they are being opened. It replaces the index first.
void OpenModel::open_published(Bundle::Verify verify, const Poll& poll) {
  while (true) {
    const PublishedIndex index = read_published_index(folder_);
    if (index.files.empty()) throw InputError("{} has no published model yet", folder_.string());
    try {
      const PublishedIndex::File& base = index.files[0];
      dense_.reset();
      tables_.clear();
      open_bundle(folder_ / base.name, verify, poll);
      if (bundle_->identity() != base.checksum) {
        throw InputError("{} is not the base that {} names", bundle_->path().string(),
                         published_index_path(folder_).string());
      }
      index_ = {.files = {base}};
      return catch_up(index, poll);
    } catch (const InputError&) {
      if (read_published_index(folder_).extends(index)) throw;
    }
  }
}

void OpenModel::catch_up(const PublishedIndex& index, const Poll& poll) {
  for (const auto& file : std::span(index.files).subspan(index_.files.size())) {
    if (poll) poll();
    const Path path = folder_ / file.name;
    Delta delta = read_delta(path, program_->specs(), file.checksum);
    if (delta.from != notes_.step || delta.step != file.step) {
      throw InputError("{} applies to step {}, but follows step {} in {}", path.string(),
                       delta.from, notes_.step, published_index_path(folder_).string());
    }
    apply(std::move(delta));
  }
  index_ = index;
}

void OpenModel::apply(Delta delta) {
  const ParameterSpecs& specs = program_->specs();
  if (delta.dense.size() != Layout(specs.dense).floats())
    throw InputError("the delta of step {} does not fit {}", delta.step, path().string());
  if (!has_deltas()) {
    const StoredWeights base = weights();
    for (const TableSpec& table : specs.tables) tables_.push_back(base.table(table));
  }
  for (size_t t = 0; t < tables_.size(); ++t)
    tables_[t].apply(std::make_shared<TableDelta>(std::move(delta.tables[t])));
  dense_ = std::make_shared<Buffer<float>>(std::move(delta.dense));
  notes_ = {delta.step, delta.samples, notes_.reading};
}

const Path& OpenModel::path() const {
  if (!folder_.empty()) return folder_;
  return saved_ ? saved_->checkpoint.folder() : bundle_->path();
}

Permissions OpenModel::permissions_in(const Path& folder) const {
  return permissions_from(weights().files, folder);
}

const std::string& OpenModel::program_text() const {
  return saved_ ? saved_->checkpoint.manifest().program : bundle_->program();
}

const std::string& OpenModel::schema_text() const {
  return saved_ ? saved_->checkpoint.manifest().schema : bundle_->schema();
}

bool OpenModel::scores_rows() const {
  return schema_text() != "null" && notes_.reading != "null" && program_->output();
}

void OpenModel::require_scores_rows() const {
  if (scores_rows()) return;
  if (is_plain_export()) {
    throw InputError(
        "{} has weights alone; to score rows, make a bundle of the run with `oarlock export "
        "--format bundle`",
        path().string());
  }
  throw InputError(
      "a script trained {}, so it does not say how rows become scores; load the checkpoint in the "
      "script's own model, or train a saved program with model.type = \"program\"",
      path().string());
}

Schema OpenModel::schema() const {
  require_scores_rows();
  return schema_from_text(schema_text());
}

DataOptions OpenModel::data_options() const {
  require_scores_rows();
  return reading().first;
}

std::pair<DataOptions, Schema> OpenModel::reading() const {
  if (is_plain_export()) require_scores_rows();
  if (schema_text() == "null" || notes_.reading == "null") {
    throw InputError("{} was trained on a script's own data, so it does not say how to read rows",
                     path().string());
  }
  Schema schema = schema_from_text(schema_text());
  try {
    return {parse_reading_keys(notes_.reading), std::move(schema)};
  } catch (const std::exception& error) {
    throw InputError("{} does not say how to read rows: {}", path().string(), error.what());
  }
}

std::vector<std::string> OpenModel::score_names() const {
  const std::vector<size_t> owners = tasks_of_output(*program_);
  std::vector<std::string> names;
  if (owners.empty()) return names;
  const std::vector<TaskLabel> tasks = schema_from_text(schema_text()).tasks;
  for (size_t i = 0, first = 0; i < owners.size(); ++i) {
    if (owners[i] != owners[first]) first = i;
    const TaskLabel& task = tasks.at(owners[i]);
    std::string& name = names.emplace_back(task.name);
    if (task.classes == 0) continue;
    const size_t own = i - first;
    name += '.' + (own < task.class_names.size() ? task.class_names[own] : std::to_string(own));
  }
  return names;
}

uint64_t OpenModel::row_count(const TableSpec& table) const {
  return saved_ && !has_deltas() ? saved_->checkpoint.row_count(table)
                                 : weights().table(table).count();
}

StoredWeights OpenModel::weights() const {
  StoredWeights weights = saved_ ? weights_of(saved_->checkpoint) : weights_of(*bundle_);
  if (!has_deltas()) return weights;
  const ParameterSpecs& specs = program_->specs();
  // The base refuses a parameter that the model lacks.
  weights.read_dense = [this, &specs, base = weights.read_dense, layout = Layout(specs.dense)](
                           const DenseSpec& parameter, size_t first, std::span<float> values) {
    base(parameter, 0, {});
    const size_t p =
        std::ranges::find(specs.dense, parameter.name, &DenseSpec::name) - specs.dense.begin();
    std::copy_n(dense_->data() + layout.offset(p) + first, values.size(), values.data());
  };
  weights.table = [this, &specs, base = weights.table](const TableSpec& table) {
    const auto found = std::ranges::find(specs.tables, table.name, &TableSpec::name);
    if (found == specs.tables.end() || found->dim != table.dim) return base(table);
    return tables_[found - specs.tables.begin()];
  };
  if (!folder_.empty()) weights.files.push_back(published_index_path(folder_));
  return weights;
}

ParameterReader OpenModel::parameters() const { return {weights(), program_->specs()}; }

void OpenModel::write(const Path& path, const std::optional<BundleNotes>& notes, const Path& source,
                      const Poll& poll) const {
  StoredWeights stored = weights();
  if (!source.empty()) stored.files.push_back(source);
  export_safetensors(stored, program_text(), schema_text(), program_->specs(), path, notes, poll);
}

}  // namespace oarlock
