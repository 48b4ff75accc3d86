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

// While one lives, a device is this thread's current one. Other users of CUDA in the process, such
// as PyTorch, then find their context again, or none.
class Current {
 public:
  explicit Current(int ordinal) {
    static const auto get = driver_function<void**>("cuCtxGetCurrent");
    static const auto set = driver_function<void*>("cuCtxSetCurrent");
    set_ = set;
    get(&before_);
    check(cudaSetDevice(ordinal), "use a GPU");
  }
  ~Current() { set_(before_); }
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;

 private:
  // We do not link the driver, and the runtime cannot tell GPU 0 from none.
  template <typename Argument>
  static int (*driver_function(const char* name))(Argument) {
    void* function = nullptr;
    check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, nullptr),
          "find the driver's functions");
    if (function == nullptr) throw std::runtime_error(std::string("the driver has no ") + name);
    return reinterpret_cast<int (*)(Argument)>(function);
  }

  int (*set_)(void*);
  void* before_ = nullptr;
};

// Without a current device, `kDestroy` would start a context on GPU 0, which may be another's.
template <auto kDestroy, typename Handle>
Owned<Handle> owned_on(int ordinal, Handle handle) {
  return {handle, [ordinal](Handle done) {
            try {
              const Current current(ordinal);
              kDestroy(done);
            } catch (const std::runtime_error&) {
              // CUDA has shut down, and has taken the handle with it.
            }
          }};
}

}  // namespace oarlock::gpu
