#pragma once

#include <map>
#include <optional>
#include <string>

#include "common/core/json_fwd.h"

namespace oarlock {

// How good a model is on some rows, each counted by its weight. A metric that does not fit the
// model is not set.
struct Metrics {
  double loss = 0;
  std::optional<double> accuracy;
  std::optional<double> auc;
  std::optional<double> rmse;
  std::optional<double> calibration;  // The mean prediction over the mean label.
  std::optional<double> calibration_error;
  // The share of look-ups that found no row, over all tables and for each table.
  std::optional<double> unseen_ids;
  std::map<std::string, double> unseen_ids_by_table;
};

// Writes a JSON object with the metrics that are set.
void to_json(Json& json, const Metrics& metrics);

}  // namespace oarlock
