#pragma once

// Helpers for bindings that return NumPy arrays, or that release the GIL during a long call.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <vector>

#include "common/core/storage/storage.h"
#include "worker/graph/types.h"

namespace oarlock {

template <typename T>
using Owned = nanobind::ndarray<nanobind::numpy, T>;

template <typename T>
Owned<T> to_numpy(std::vector<T> flat, const Shape& shape) {
  flat.reserve(1);  // NumPy wants an address even for no elements.
  auto* values = new std::vector<T>(std::move(flat));
  const nanobind::capsule owner(values,
                                [](void* p) noexcept { delete static_cast<std::vector<T>*>(p); });
  return {values->data(), shape.size(), shape.data(), owner};
}

template <typename T>
Owned<T> to_numpy(std::vector<T> flat) {
  const Shape shape = {flat.size()};
  return to_numpy(std::move(flat), shape);
}

// nanobind would give NumPy's `ulonglong`, which equals `uint64` but which PyTorch refuses.
inline nanobind::object to_numpy(std::vector<uint64_t> ids) {
  return nanobind::cast(to_numpy<uint64_t>(std::move(ids))).attr("view")("uint64");
}

inline Owned<float> to_numpy(Tensor tensor) {
  return to_numpy(std::move(tensor.values), tensor.shape);
}

inline void check_signals() {
  const nanobind::gil_scoped_acquire held;
  if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
}

// Other threads may run Python meanwhile, and Ctrl-C ends a wait for an object store.
class WithoutGil {
  nanobind::gil_scoped_release released_;
  StorageWait wait_{Poll(check_signals)};
};
using Released = nanobind::call_guard<WithoutGil>;

template <typename Call>
auto without_gil(const Call& call) {
  const WithoutGil released;
  return call();
}

}  // namespace oarlock
