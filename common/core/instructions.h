#pragma once

#include <string>

namespace oarlock {

// Keeps the kernels within OARLOCK_MAX_ISA, for the whole process. Throws InputError.
void limit_instructions();

// Whether the processor has AVX-512's products of bf16 pairs.
bool has_bf16_products();

// The instructions that the kernels use, such as "AVX2". Another instruction set gives other bits.
std::string instruction_set();

}  // namespace oarlock
