#pragma once

// Checks for programs that are well formed, and yet cannot be what their author meant. Loading a
// stored program does not apply them.

#include <string>
#include <vector>

#include "worker/graph/program.h"

namespace oarlock {

// Throws InputError if `scores`, for a loss operator that takes logits, are probabilities.
void require_logits(std::string_view op, const Program& program, size_t scores);

// The parameters of automatically named layers that the loss does not depend on. Empty if there is
// no loss.
//
// Such layers are numbered in the order in which they are made. So a layer that is built again, as
// when a notebook's cell is run twice, leaves a dead one behind, under the name that a clean run of
// the script gives to the live one.
std::vector<std::string> dead_parameters(const Program& program);

// Throws InputError if `ours` would take a dead parameter of `saved` for one that was trained.
// `source` names `saved`.
void require_live_parameters(const Program& ours, const Program& saved, const std::string& source);

// For a program that a job is to train. Throws InputError if a loss takes probabilities for logits,
// or if the output comes from a dead layer.
void require_trainable(const Program& program);

}  // namespace oarlock
