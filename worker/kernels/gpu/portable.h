#pragma once

// What all GPU functors build on. A functor is one kernel's logic, as plain data with an
// operator() that compiles for the GPU and for the host. Two launchers run them: the CUDA plug-in,
// and the tests' stand-in for it.
//
// A functor with `threads()` is called as f(i) for each i below that, in any order or all at once.
// A functor with `teams()` is called as f(i, team), where the team, a warp of kLanes threads, has:
//   team.each(count, body)             body(k) for each k, by lane k % kLanes
//   team.fold(count, zero, term, join) the terms joined in a fixed order, given to every lane
// No thread may read what another writes.

#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define OARLOCK_PORTABLE __host__ __device__
#else
#define OARLOCK_PORTABLE
#endif

namespace oarlock::gpu {

inline constexpr size_t kLanes = 32;
// The loads that a thread starts before it waits for the first.
inline constexpr size_t kInFlight = 8;

#ifndef __CUDACC__
// Where a launcher on the host keeps the bytes at a device address. Only that launcher defines it.
void* host_address(const void* address, size_t bytes);
#endif

// An address in a device's memory.
template <typename T>
struct Pointer {
  Pointer() = default;
  OARLOCK_PORTABLE Pointer(T* address) : address(address) {}  // NOLINT: it stands for a T*.
  bool operator==(const Pointer&) const = default;

  OARLOCK_PORTABLE explicit operator bool() const { return address != nullptr; }
  OARLOCK_PORTABLE T& operator[](size_t i) const {
#ifdef __CUDACC__
    return address[i];
#else
    return *static_cast<T*>(host_address(address + i, sizeof(T)));
#endif
  }

  T* address = nullptr;
};

template <typename To, typename From>
OARLOCK_PORTABLE To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

// A float that compares by its bits, so that commands with 0 and -0 differ.
struct Scalar {
  Scalar(float value = 0) : bits(same_bits<uint32_t>(value)) {}  // NOLINT: it stands for a float.
  bool operator==(const Scalar&) const = default;
  OARLOCK_PORTABLE float value() const { return same_bits<float>(bits); }

  uint32_t bits;
};

struct Add {
  template <typename T>
  OARLOCK_PORTABLE T operator()(T a, T b) const {
    return a + b;
  }
};

}  // namespace oarlock::gpu
