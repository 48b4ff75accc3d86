#pragma once

#include <cuda_runtime_api.h>

#include "worker/kernels/gpu/device.h"

namespace oarlock::gpu {

// Starts the kernel of any command but a Product.
cudaError_t launch(const Command& command, cudaStream_t stream);

}  // namespace oarlock::gpu
