#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <span>

namespace oarlock {

// A NumPy array that we only read.
template <typename T>
using Borrowed = nanobind::ndarray<const T, nanobind::c_contig, nanobind::device::cpu>;

template <typename T>
std::span<const T> span_of(const Borrowed<T>& array) {
  return {array.data(), array.size()};
}

void bind_program(nanobind::module_& module);
void bind_script(nanobind::module_& module);
void bind_serving(nanobind::module_& module);
void bind_session(nanobind::module_& module);

}  // namespace oarlock
