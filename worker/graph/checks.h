#pragma once

// Programs that are well formed, and yet cannot be what their author meant. Stored programs are
// not held to these.

#include <string>
#include <vector>

#include "worker/graph/program.h"

namespace oarlock {

// Throws InputError if `scores`, for a loss operator that takes logits, are probabilities.
void require_logits(std::string_view op, const Program& program, size_t scores);

// Layers without a given name are numbered in the order of their making. So one that is built
// again, as when a notebook's cell is run twice, leaves the first behind under the name that a
// clean run of the script gives to the layer that counts.
//
// The parameters of such layers that the loss does not depend on. None, if there is no loss.
std::vector<std::string> dead_parameters(const Program& program);

// Throws InputError if `ours` would take a dead parameter of `saved` for one that was trained.
// `source` names `saved`.
void require_live_parameters(const Program& ours, const Program& saved, const std::string& source);

// For a program that a job is to train. Throws InputError if a loss takes probabilities for logits,
// or if the output comes from a dead layer.
void require_trainable(const Program& program);

}  // namespace oarlock
