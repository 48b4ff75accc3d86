#include "launch/serving/samples.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "common/formats/checked_json.h"
#include "worker/data/rows.h"

namespace oarlock {
namespace {

// Processors differ in the last bits.
bool agree(float here, float stored) {
  return std::abs(here - stored) <= 1e-4F * (1 + std::abs(stored));
}

}  // namespace

std::vector<SampleRow> stored_samples(const OpenModel& model) {
  std::vector<SampleRow> samples;
  if (!model.scores_rows()) return samples;
  try {
    const Json scores = parse_json(model.notes().scores);
    for (Row& row : rows_from_json(model.notes().rows)) {
      SampleRow sample{std::move(row)};
      if (model.bundle() != nullptr) scores.at(samples.size()).get_to(sample.scores);
      samples.push_back(std::move(sample));
    }
  } catch (const std::exception&) {
    throw InputError("{} is damaged: its sample rows cannot be read", model.path().string());
  }
  return samples;
}

BundleNotes notes_with_scores(const std::shared_ptr<const OpenModel>& model) {
  if (model->is_plain_export()) model->require_scores_rows();
  BundleNotes notes = model->notes();
  if (model->bundle() != nullptr) return notes;
  if (stored_samples(*model).empty()) {
    notes.rows = "[]";
    return notes;
  }
  Json scores = Json::array();
  for (const SampleRow& sample : Model(model, 1).samples()) {
    if (!std::ranges::all_of(sample.scores, [](float x) { return std::isfinite(x); })) {
      throw InputError("{} is not fit to serve: its output for training row {} is not finite",
                       model->path().string(), scores.size());
    }
    scores.push_back(sample.scores);
  }
  notes.scores = scores.dump();
  return notes;
}

void check_samples(const std::shared_ptr<const OpenModel>& bundle) {
  const std::vector<SampleRow> samples = stored_samples(*bundle);
  if (samples.empty()) return;
  const Model model(bundle, 1);
  for (size_t i = 0; i < samples.size(); ++i) {
    const std::vector<float> here = model.predict(samples[i].row);
    if (std::ranges::equal(here, samples[i].scores, agree)) continue;
    throw Error("sample {} of {} scores {} here, but {} where it was exported", i,
                bundle->path().string(), fmt::join(here, ","), fmt::join(samples[i].scores, ","));
  }
}

}  // namespace oarlock
