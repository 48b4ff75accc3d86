#pragma once

#include <string>

namespace oarlock {

// Keeps the kernels within OARLOCK_MAX_ISA, for the whole process. Throws InputError.
void limit_instructions();

// Those that the kernels use, such as "AVX2". Others give other bits.
std::string instruction_set();

}  // namespace oarlock
