#pragma once

#include <memory>

#include "worker/kernels/gpu/device.h"

namespace oarlock::gpu {

// Loads liboarlock_cuda.so from beside Oarlock's libraries, or the file that OARLOCK_CUDA_PLUGIN
// names. Throws Error, saying what is missing.
std::unique_ptr<Platform> load_platform();

}  // namespace oarlock::gpu
