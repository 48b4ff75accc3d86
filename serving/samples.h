#pragma once

// The rows that travel with a model, so that whoever serves it can check their scores. They are
// made up from the model's schema, because a bundle is shipped to people who may not see its data.

#include <memory>
#include <vector>

#include "serving/model.h"
#include "serving/open_model.h"

namespace oarlock {

// New rows, with the scores that `model` gives them here. None if it cannot score rows.
std::vector<SampleRow> made_up_samples(const Model& model, const OpenModel& stored);

// A bundle's rows and scores. Throws InputError if they are damaged.
std::vector<SampleRow> stored_samples(const OpenModel& model);

// The notes for a bundle of the model, with made-up samples.
BundleNotes notes_with_scores(const std::shared_ptr<const OpenModel>& model);

// Throws Error if a bundle's sample gets another score here than where it was exported.
void check_samples(const std::shared_ptr<const OpenModel>& bundle);

}  // namespace oarlock
