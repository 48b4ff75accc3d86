#pragma once

#include <memory>

#include "serving/saved_model.h"
#include "serving/stored_parameters.h"

namespace oarlock {

// A script's parameters outside its loop: those of a checkpoint, whose tables stay mapped, or
// before there is one, nothing but initial values. Thread-safe.
class StoredWeights {
 public:
  // `path` may be empty. Throws InputError if it lacks any of `specs`, whose seed it replaces.
  StoredWeights(const Path& path, ParameterSpecs specs, Pick pick);

  const ParameterSpecs& specs() const { return specs_; }
  // These three need a checkpoint.
  uint64_t step() const { return model_->checkpoint.manifest().step; }
  std::span<const float> dense() const;  // Laid out by Layout.
  std::span<const StoredRows> chunks(size_t table) const { return parameters_->chunks(table); }

  // Writes [ids, dim]. An id without a row reads as in a Pull.
  void read(size_t table, std::span<const Id> ids, bool training, float* rows) const;

 private:
  ParameterSpecs specs_;
  std::unique_ptr<SavedModel> model_;
  std::unique_ptr<StoredParameters> parameters_;
};

}  // namespace oarlock
