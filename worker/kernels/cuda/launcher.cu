// The only file that nvcc compiles.

#include "worker/kernels/cuda/launcher.h"

namespace oarlock::gpu {
namespace {

constexpr unsigned kBlockThreads = 256;

// The team that portable.h describes, as one warp of the GPU.
struct Warp {
  template <typename Body>
  OARLOCK_PORTABLE void each(size_t count, const Body& body) const {
    for (size_t k = lane; k < count; k += kLanes) body(k);
  }

  template <typename T, typename Term, typename Join>
  OARLOCK_PORTABLE T fold(size_t count, T zero, const Term& term, const Join& join) const {
    T part = zero;
    for (size_t k = lane; k < count; k += kLanes) part = join(part, term(k));
#ifdef __CUDA_ARCH__
    for (int gap = kLanes / 2; gap > 0; gap /= 2) {
      part = join(part, __shfl_xor_sync(0xffffffff, part, gap));
    }
#endif
    return part;
  }

  size_t lane;
};

template <typename Functor>
constexpr bool kForTeams = requires(const Functor& f) {
  f.teams();
};

// Without __grid_constant__, each thread would copy a functor whose arrays it indexes.
template <typename Functor>
__global__ void __launch_bounds__(kBlockThreads)
    kernel(const __grid_constant__ Functor functor, size_t threads) {
  const size_t i = blockIdx.x * size_t{kBlockThreads} + threadIdx.x;
  if (i >= threads) return;  // A warp leaves whole, or not at all.
  if constexpr (kForTeams<Functor>) {
    functor(i / kLanes, Warp{i % kLanes});
  } else {
    functor(i);
  }
}

struct Launcher {
  cudaError_t operator()(const Product&) const { return cudaErrorInvalidValue; }

  template <typename Functor>
  cudaError_t operator()(const Functor& functor) const {
    size_t threads = 0;
    if constexpr (kForTeams<Functor>) {
      threads = functor.teams() * kLanes;
    } else {
      threads = functor.threads();
    }
    // A grid holds 2^39 threads, more than a GPU has bytes.
    const auto blocks = static_cast<unsigned>((threads + kBlockThreads - 1) / kBlockThreads);
    kernel<<<blocks, kBlockThreads, 0, stream>>>(functor, threads);
    return cudaGetLastError();
  }

  cudaStream_t stream;
};

}  // namespace

cudaError_t launch(const Command& command, cudaStream_t stream) {
  return std::visit(Launcher{stream}, command);
}

}  // namespace oarlock::gpu
