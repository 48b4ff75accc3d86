#include "common/core/metrics.h"

#include <nlohmann/json.hpp>

namespace oarlock {

void to_json(Json& json, const Metrics& metrics) {
  json = {{"loss", metrics.loss}};
  const auto add = [&](const char* name, const std::optional<double>& value) {
    if (value) json[name] = *value;
  };
  add("accuracy", metrics.accuracy);
  add("auc", metrics.auc);
  add("rmse", metrics.rmse);
  add("calibration", metrics.calibration);
  add("calibration_error", metrics.calibration_error);
  add("unseen_ids", metrics.unseen_ids);
  if (metrics.unseen_ids) json["unseen_ids_by_table"] = metrics.unseen_ids_by_table;
}

}  // namespace oarlock
