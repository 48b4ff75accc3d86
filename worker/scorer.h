#pragma once

// Running a saved model over a data set. Results do not depend on the pool's size.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "common/core/json_fwd.h"
#include "worker/data/dataset.h"
#include "worker/graph/program.h"
#include "worker/stored_parameters.h"

namespace oarlock {

struct ScoringJob {
  const Program& program;
  const StoredParameters& parameters;
  const Dataset& data;
  ThreadPool& pool;
  std::function<void()> poll;  // If set, called often. It may throw to give up.
};

// Those that fit the model. Each counts a sample by its weight.
struct Metrics {
  double loss = 0;
  std::optional<double> accuracy;
  std::optional<double> auc;
  std::optional<double> rmse;
  std::optional<double> calibration;  // The mean prediction over the mean label.
  std::optional<double> calibration_error;
  // The share of look-ups that found no row: of all, and of each table's.
  std::optional<double> unseen_ids;
  std::map<std::string, double> unseen_ids_by_table;
};

// An object with the members that are set.
void to_json(Json& json, const Metrics& metrics);

Metrics evaluate(const ScoringJob& job);

// Calls `emit` with each row's number and output, in order.
void predict(const ScoringJob& job,
             const std::function<void(uint64_t, std::span<const float>)>& emit);

}  // namespace oarlock
