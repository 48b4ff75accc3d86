#pragma once

// The rows that travel with a model, so that whoever serves it can check their scores.

#include <memory>
#include <vector>

#include "launch/serving/model.h"
#include "launch/serving/open_model.h"

namespace oarlock {

// A checkpoint's have no scores. Throws InputError if they are damaged.
std::vector<SampleRow> stored_samples(const OpenModel& model);

// The notes for a bundle of the model, with its samples scored.
BundleNotes notes_with_scores(const std::shared_ptr<const OpenModel>& model);

// Throws Error if a bundle's sample gets another score here than where it was exported.
void check_samples(const std::shared_ptr<const OpenModel>& bundle);

}  // namespace oarlock
