#include "worker/kernels/gpu/plugin.h"

#include <dlfcn.h>

#include <cstdlib>

#include "common/core/error.h"

namespace oarlock::gpu {

std::unique_ptr<Platform> load_platform() {
  const char* chosen = std::getenv("OARLOCK_CUDA_PLUGIN");
  const char* file = chosen != nullptr && *chosen != 0 ? chosen : "liboarlock_cuda.so";
  // The library is never closed, because CUDA's own threads and exit handlers live in it.
  void* library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw Error(
        "cannot load the CUDA plug-in: {}; it is built where nvcc is found, and needs cuBLAS and "
        "NCCL on the library path",
        dlerror());
  }
  const auto open =
      reinterpret_cast<decltype(&oarlock_gpu_platform)>(dlsym(library, "oarlock_gpu_platform"));
  std::unique_ptr<Platform> platform(open != nullptr ? open(OARLOCK_GPU_BUILD) : nullptr);
  if (!platform) throw Error("{} is not the CUDA plug-in of this build of Oarlock", file);
  return platform;
}

}  // namespace oarlock::gpu
