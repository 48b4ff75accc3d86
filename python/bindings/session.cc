#include "launch/api/session.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/bindings/arrays.h"
#include "python/bindings/bindings.h"

// Calls that may take long release the GIL. The Python half holds a lock round each call, since a
// session is for one thread at a time.

namespace oarlock {
namespace {

namespace nb = nanobind;

using Text = const std::string&;
using Packed = std::tuple<Borrowed<float>, Borrowed<Id>, std::vector<Borrowed<uint32_t>>>;
using Floats = Owned<float>;

using PackedFeed = std::map<std::string, Packed>;

Inputs inputs_of(const PackedFeed& feed) {
  Inputs inputs;
  for (const auto& [name, packed] : feed) {
    const auto& [values, ids, starts] = packed;
    InputData& data = inputs[name] = {span_of(values), span_of(ids)};
    for (size_t depth = 0; depth < starts.size(); ++depth)
      data.starts.at(depth) = span_of(starts[depth]);
  }
  return inputs;
}

std::pair<double, std::vector<Floats>> run(Session& session, const PackedFeed& feed,
                                           const std::vector<size_t>& fetch, bool training) {
  const Inputs inputs = inputs_of(feed);
  Session::Result result = without_gil([&] { return session.run(inputs, fetch, training); });
  std::vector<Floats> fetched;
  fetched.reserve(result.fetched.size());
  for (Tensor& tensor : result.fetched) fetched.push_back(to_numpy(std::move(tensor)));
  return {result.loss, fetched};
}

auto gradients(Session& session, const PackedFeed& feed, const Session::Patterns& names) {
  const Inputs inputs = inputs_of(feed);
  std::map<std::string, std::pair<std::optional<std::vector<Id>>, Floats>> all;
  for (auto& [name, gradient] : without_gil([&] { return session.gradients(inputs, names); }))
    all[name] = {std::move(gradient.ids), to_numpy(std::move(gradient.tensor))};
  return all;
}

}  // namespace

void bind_session(nb::module_& module) {
  nb::class_<Session>(module, "Session")
      .def("__init__",
           [](Session* self, const Program& program, size_t threads, size_t slices, Text device,
              Text precision, bool local, Text log_dir) {
             const Program copy = program;  // NOLINT: another thread may add to it once we let go.
             without_gil([&] {
               new (self) Session(
                   copy, {threads, slices, check_signals, device, precision, local, log_dir});
             });
           })
      .def("adopt", &Session::adopt)
      .def("run", run)
      .def("gradients", gradients)
      .def("set_lr", &Session::set_lr, Released())
      .def("freeze", &Session::freeze, Released())
      .def("unfreeze", &Session::unfreeze, Released())
      .def("learning_rates", &Session::learning_rates)
      .def("frozen", &Session::frozen)
      .def("log", &Session::log, Released())
      .def("step", &Session::step)
      .def("resume", &Session::resume)
      .def("parameters", &Session::parameters)
      .def("get",
           [](Session& s, Text name) { return to_numpy(without_gil([&] { return s.get(name); })); })
      .def("set",
           [](Session& s, Text name, const Borrowed<float>& values) {
             without_gil([&] { s.set(name, span_of(values)); });
           })
      .def("rows",
           [](Session& s, Text table, const Borrowed<Id>& ids) {
             return to_numpy(without_gil([&] { return s.rows(table, span_of(ids)); }));
           })
      .def("save", &Session::save, Released())
      .def("load", &Session::load, Released());
}

}  // namespace oarlock
