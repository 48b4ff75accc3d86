#pragma once

// What the bindings for scripts that compute their own gradients share.

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "common/core/layout.h"
#include "python/bindings/arrays.h"
#include "python/bindings/bindings.h"
#include "worker/node/external_gradient.h"

namespace oarlock {

using Output = nanobind::ndarray<float, nanobind::c_contig, nanobind::device::cpu>;
// Name, shape, and whether it is assigned.
using DenseList = std::vector<std::tuple<std::string, Shape, bool>>;
// Name, width, initializer, and the bound on its ids or 0.
using TableList =
    std::vector<std::tuple<std::string, size_t, std::tuple<float, float, bool>, size_t>>;
// Table, ids, and room for their rows.
using LookupList = std::vector<std::tuple<size_t, Borrowed<int64_t>, Output>>;

inline ParameterSpecs specs_of(const DenseList& dense, const TableList& tables) {
  ParameterSpecs specs;
  for (const auto& [name, shape, assigned] : dense)
    specs.dense.push_back({name, shape, {}, assigned});
  for (const auto& [name, dim, initial, rows] : tables) {
    const auto [center, spread, normal] = initial;
    specs.tables.push_back({name, dim, {center, spread, normal}, rows});
  }
  return specs;
}

// Python has ids as int64, with the same bits.
inline std::span<const Id> ids_of(const Borrowed<int64_t>& ids) {
  return {reinterpret_cast<const Id*>(ids.data()), ids.size()};
}

// The native code takes pointers without lengths, so the bindings check each array's size first.
inline void require_size(size_t given, size_t wanted) {
  if (given != wanted) throw InputError("an array has {} values, and must have {}", given, wanted);
}

inline std::vector<Lookup> lookups_of(const LookupList& given, const ParameterSpecs& specs) {
  std::vector<Lookup> lookups;
  for (const auto& [table, ids, rows] : given) {
    require_size(rows.size(), ids.size() * specs.tables.at(table).dim);
    lookups.push_back({table, ids_of(ids), rows.data()});
  }
  return lookups;
}

// A new NumPy array of type T.
template <typename T, typename Values>
nanobind::object copy_of(const Values& values) {
  auto* copy = new Buffer<T>(std::max<size_t>(1, values.size()));
  const nanobind::capsule owner(copy, [](void* p) noexcept { delete static_cast<Buffer<T>*>(p); });
  std::transform(values.begin(), values.end(), copy->begin(),
                 [](auto value) { return static_cast<T>(value); });
  return nanobind::cast(Owned<T>(copy->data(), {values.size()}, owner));
}

// Each parameter's part of a flat array, which `owner` keeps alive.
inline nanobind::list views_of(const float* flat, const ParameterSpecs& specs,
                               nanobind::handle owner) {
  const Layout layout(specs.dense);
  nanobind::list views;
  for (size_t p = 0; p < specs.dense.size(); ++p) {
    const Shape& shape = specs.dense[p].shape;
    views.append(Owned<float>(const_cast<float*>(flat + layout.offset(p)), shape.size(),
                              shape.data(), owner));
  }
  return views;
}

template <typename Job>
void add_dense(Job& job, size_t parameter, const Borrowed<float>& values, float scale) {
  require_size(values.size(), element_count(job.specs().dense.at(parameter).shape));
  job.gradient().add_dense(parameter, span_of(values), scale);
}

}  // namespace oarlock
