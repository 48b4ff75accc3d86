#include "serving/stored_weights.h"

#include <algorithm>

#include "common/core/layout.h"
#include "common/core/text.h"

namespace oarlock {

StoredWeights::StoredWeights(const Path& path, ParameterSpecs specs, Pick pick)
    : specs_(std::move(specs)) {
  if (path.empty()) return;
  model_ = std::make_unique<SavedModel>(path, Poll(), pick);
  const ParameterSpecs& saved = model_->program.specs();
  specs_.seed = saved.seed;
  for (const DenseSpec& spec : specs_.dense) {
    const auto found = std::ranges::find(saved.dense, spec.name, &DenseSpec::name);
    if (found != saved.dense.end() && found->shape == spec.shape) continue;
    throw InputError("{} has no parameter {} of shape {}", path.string(), quote(spec.name),
                     to_string(spec.shape));
  }
  for (const TableSpec& spec : specs_.tables) {
    const auto found = std::ranges::find(saved.tables, spec.name, &TableSpec::name);
    if (found != saved.tables.end() && found->dim == spec.dim) continue;
    throw InputError("{} has no table {} of width {}", path.string(), quote(spec.name), spec.dim);
  }
  parameters_ = std::make_unique<StoredParameters>(model_->checkpoint, specs_);
}

std::span<const float> StoredWeights::dense() const {
  return {parameters_->dense(), Layout(specs_.dense).floats()};
}

void StoredWeights::read(size_t table, std::span<const Id> ids, bool training, float* rows) const {
  const TableSpec& spec = specs_.tables[table];
  StoredParameters::Rows stored;
  if (parameters_) {
    std::vector<Array<Id>> wanted(specs_.tables.size());
    wanted[table] = {nullptr, ids};
    parameters_->read(wanted, stored);
    std::ranges::copy(stored.tables[table], rows);
  } else {
    std::fill_n(rows, ids.size() * spec.dim, 0.0F);
  }
  const InitialValues initial(specs_.seed, spec.name, spec.initializer);
  for (size_t i = 0; training && i < ids.size(); ++i) {
    if (!parameters_ || stored.found[table][i] == 0)
      initial.row(ids[i], {rows + i * spec.dim, spec.dim});
  }
}

}  // namespace oarlock
