#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace oarlock::gpu {

inline void check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would be blamed for it.
  throw std::runtime_error(std::string("CUDA could not ") + what + ": " +
                           cudaGetErrorString(status));
}

// Owns one of NVIDIA's handles, which are all pointers.
template <typename Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

}  // namespace oarlock::gpu
