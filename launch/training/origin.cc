#include "launch/training/origin.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>

#include "common/core/text.h"
#include "launch/run/prepare.h"

namespace oarlock {
namespace {

// Each parameter's form in words, which are equal if the one can take the other's values.
std::map<std::string, std::string> forms_of(const ParameterSpecs& specs) {
  std::map<std::string, std::string> forms;
  for (const DenseSpec& spec : specs.dense) forms[spec.name] = to_string(spec.shape);
  for (const TableSpec& spec : specs.tables) {
    forms[spec.name] =
        fmt::format("a table of {}width {}",
                    spec.rows > 0 ? fmt::format("{} rows and ", spec.rows) : "", spec.dim);
  }
  return forms;
}

// Patterns are the shell's, but a name stands for itself whatever it holds.
bool skips(const std::string& pattern, const std::string& name) {
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

}  // namespace

Origin::Origin(const Path& path, const Poll& poll) : path_(path) {
  if (std::filesystem::is_regular_file(path)) {
    bundle_ = std::make_unique<Bundle>(path, Bundle::Verify::kAll, poll);
  } else {
    saved_ = std::make_unique<SavedModel>(path, poll);
  }
  program_ = saved_ ? saved_->program : program_from_json(bundle_->program(), path.string());
  const std::string& schema = saved_ ? saved_->checkpoint.manifest().schema : bundle_->schema();
  if (schema != "null") schema_ = schema_from_text(schema);
}

void Origin::match(const Job& job, const ParameterSpecs& specs, const Schema* schema, Log& log) {
  std::map<std::string, std::pair<std::string, std::string>> forms;  // There, and here.
  for (const auto& [name, form] : forms_of(program_.specs())) forms[name] = {form, "absent"};
  for (const auto& [name, form] : forms_of(specs))
    forms.try_emplace(name, "absent", "").first->second.second = form;

  std::vector<std::string> names;
  std::vector<std::string> mismatches;
  for (const auto& entry : forms) {
    const std::string& name = names.emplace_back(entry.first);
    const auto& [there, here] = entry.second;
    if (std::ranges::any_of(job.init_skip,
                            [&](const auto& pattern) { return skips(pattern, name); }))
      continue;
    if (there == here) {
      carried_.names.insert(name);
    } else {
      mismatches.push_back(fmt::format("{} is {} there and {} here", quote(name), there, here));
    }
  }
  for (const std::string& pattern : job.init_skip) {
    if (std::ranges::any_of(names, [&](const auto& name) { return skips(pattern, name); }))
      continue;
    throw InputError("--init-skip {} fits no parameter of either model{}", quote(pattern),
                     suggestion(pattern, names));
  }
  if (!mismatches.empty()) {
    throw InputError(
        "cannot start from {}: {}; leave a parameter out with --init-skip NAME, or train.init_skip",
        path_.string(), first_few(mismatches, "; "));
  }
  if (schema != nullptr && schema_ && job.init_skip.empty() &&
      std::tie(schema->dense_names, schema->sparse_names, schema->shift, schema->factor) !=
          std::tie(schema_->dense_names, schema_->sparse_names, schema_->shift, schema_->factor)) {
    log.warning(
        fmt::format("the columns, their order or their transforms differ from those of {}, so its "
                    "dense weights will see other inputs",
                    path_.string()));
  }
  choose_state(job, log);
  log.info(fmt::format("starting from {}: {} of {} parameters", path_.string(),
                       carried_.names.size(), specs.dense.size() + specs.tables.size()));
}

void Origin::choose_state(const Job& job, Log& log) {
  if (!saved_)
    return log.warning(
        path_.string() +
        " has only weights, so the optimizer's state and the ids' counts start afresh");
  const Optimizers theirs = optimizers_of(saved_->checkpoint.manifest(), program_);
  carried_.dense_state = same_state(theirs.dense, job.optimizers.dense);
  carried_.table_state = same_state(theirs.table, job.optimizers.table);
  carried_.dates = carried_.dense_state || carried_.table_state;
  if (carried_.dense_state && carried_.table_state) return;
  log.warning(fmt::format(
      "{} had another optimizer, so the state of {} starts afresh", path_.string(),
      !carried_.dates ? "every parameter"
                      : (carried_.dense_state ? "the tables" : "the dense parameters")));
}

uint64_t Origin::prior_steps() const {
  if (!carried_.dates) return 0;
  return saved_->checkpoint.manifest().prior_steps + saved_->checkpoint.manifest().step;
}

size_t Origin::most_bytes(const Store& store) const {
  size_t bytes = 0;
  for (const Table& table : store.all_tables()) {
    const TableSpec& spec = table.spec();
    if (saved_ ? !saved_->checkpoint.has_table(spec) : !carried_.names.contains(spec.name))
      continue;
    bytes += table.shape().bytes(spec.dim) *
             (saved_ ? saved_->checkpoint.row_count(spec) : bundle_->rows(spec).ids.size());
  }
  return bytes;
}

void Origin::fill(Store& store, const Poll& poll) const {
  constexpr size_t kPieceRows = size_t{1} << 16;
  if (saved_) return carry_over(store, saved_->checkpoint, carried_, poll);
  for (const DenseSpec& spec : store.options().specs.dense) {
    if (carried_.names.contains(spec.name)) store.assign(spec.name, bundle_->dense(spec));
  }
  for (Table& table : store.tables()) {
    if (!carried_.names.contains(table.spec().name)) continue;
    const StoredRows rows = bundle_->rows(table.spec());
    for (size_t first = 0; first < rows.ids.size(); first += kPieceRows) {
      store.assign_rows(table,
                        rows.ids.subspan(first, std::min(kPieceRows, rows.ids.size() - first)),
                        rows.values + first * table.spec().dim);
      bundle_->forget();
      poll();
    }
  }
}

}  // namespace oarlock
