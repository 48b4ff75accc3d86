#pragma once

#include <optional>

#include "common/core/log.h"
#include "launch/config/job.h"
#include "pserver/store/store_io.h"
#include "serving/open_model.h"

namespace oarlock {

// Whether train.init_skip leaves out the parameter of this name.
bool is_skipped(const Job& job, const std::string& name);

// The model that train.init_from names: a run, a checkpoint, a bundle or a plain export.
class WarmStart {
 public:
  WarmStart(const Job& job, const Poll& poll);

  // Null for a model whose script had its own data.
  const Schema* schema() const { return schema_ ? &*schema_ : nullptr; }

  // Decides what `program` takes from this one. Throws InputError, naming each parameter
  // that is not alike in both, or was learnt on columns that have changed, and that the job does
  // not skip.
  void match(const Job& job, const Program& program, const Schema* schema, Log& log);
  // These need that.
  PriorSteps prior() const;
  size_t most_bytes(const Store& store) const;  // That it adds to such a store, over all shards.
  void fill(Store& store, const Poll& poll) const;

 private:
  void compare_columns(const DataOptions& options, const Schema& schema,
                       const Program& program) const;
  void choose_state(const Job& job, const ParameterSpecs& specs, Log& log);

  Path path_;
  std::optional<std::string> note_;  // For the user, if it is a run that was stopped.
  OpenModel model_;
  const SavedModel* saved_;  // The one or the other.
  const Bundle* bundle_;
  std::optional<Schema> schema_;
  WarmStartSelection selection_;
};

}  // namespace oarlock
