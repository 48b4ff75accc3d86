#pragma once

#include "worker/kernels/gpu/device.h"

namespace oarlock::gpu {

// `devices` are CudaDevices, and must outlive the group.
std::unique_ptr<Group> connect_with_nccl(std::span<Device* const> devices);

}  // namespace oarlock::gpu
