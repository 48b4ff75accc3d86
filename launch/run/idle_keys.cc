#include "launch/run/idle_keys.h"

#include "worker/data/csv_head.h"

namespace oarlock {

void refuse_idle_keys(const Job& job, const Program& program, const Schema& schema,
                      const Binding& binding) {
  const auto refuse = [&](const std::string& prefix, std::string_view reason) {
    const auto found = job.given.lower_bound(prefix);
    if (found == job.given.end() || !found->first.starts_with(prefix)) return;
    throw InputError("{}: {} has no effect, since {}; remove the key", found->second, found->first,
                     reason);
  };
  if (program.specs().tables.empty()) {
    for (const char* prefix : {"optimizer.sparse.", "tables."})
      refuse(prefix, "the model has no table");
  }
  if (schema.dense_width == 0 && !schema.weighted)
    refuse("data.scale", "the data has no dense value");
  if (job.model.type != ModelType::kProgram) return;
  for (const ColumnOptions& column : job.data.columns) {
    const std::string prefix = fmt::format("data.columns.{}.", column.name);
    for (const char* key : {"pool", "table"})
      refuse(prefix + key, "a program has its own tables and pooling");
    const size_t sparse = find_name(schema.sparse_names, column.name);
    if (sparse < schema.sparse_names.size() && !binding.takes_sparse_column(sparse))
      refuse(prefix, "no input of the program takes that column");
  }
}

}  // namespace oarlock
