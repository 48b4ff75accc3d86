#pragma once

#include <optional>

#include "common/core/log.h"
#include "launch/config/job.h"
#include "pserver/store/store_io.h"
#include "serving/open_model.h"

namespace oarlock {

// Whether train.init_skip leaves out the parameter of this name.
bool is_skipped(const Job& job, const std::string& name);

// The model that train.init_from names: a run, a checkpoint, a bundle or a plain export. It
// supplies the parameters of a new run's checkpoint of step 0. `prepare` makes it and leaves it to
// PreparedRun::write_start; in lockstep, worker 0 makes its own. For one thread at a time.
class WarmStart {
 public:
  WarmStart(const Job& job, const Poll& poll);

  // Null for a model whose script had its own data.
  const Schema* schema() const { return schema_ ? &*schema_ : nullptr; }

  // Decides what `program` takes from this model. Throws InputError, naming each parameter that is
  // not alike in both, or was learnt on columns that have changed, and that the job does not skip.
  void match(const Job& job, const Program& program, const Schema* schema, Log& log);
  // Call `prior`, `most_bytes` and `fill` only after `match`.
  PriorSteps prior() const;
  // An upper bound on the bytes of rows that `fill` adds to stores like `store`, over all shards.
  size_t most_bytes(const Store& store) const;
  void fill(Store& store, const Poll& poll) const;

 private:
  void compare_columns(const DataOptions& options, const Schema& schema,
                       const Program& program) const;
  void choose_state(const Job& job, const ParameterSpecs& specs, Log& log);

  Path path_;
  // A warning for the user, if the model is a run that was stopped.
  std::optional<std::string> note_;
  OpenModel model_;
  // Exactly one of `saved_` and `bundle_` is set. It points into `model_`.
  const SavedModel* saved_;
  const Bundle* bundle_;
  std::optional<Schema> schema_;
  WarmStartSelection selection_;
};

}  // namespace oarlock
