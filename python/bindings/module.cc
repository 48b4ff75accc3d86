// The native half of the Python package. It works with node numbers and flat arrays; the Python
// half gives them types, names and documentation. python/oarlock/_core.pyi describes it.

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>

#include "common/core/error.h"
#include "common/core/file.h"
#include "common/core/option_names.h"
#include "common/core/storage/object_names.h"
#include "common/core/storage/refusal.h"
#include "launch/config/job_file.h"
#include "launch/run/setup.h"
#include "launch/runtime/cluster.h"
#include "python/bindings/arrays.h"
#include "python/bindings/bindings.h"

namespace nb = nanobind;

namespace {

void set_error(const char* type, const std::exception& error) {
  const nb::object message = nb::bytes(error.what()).attr("decode")("utf-8", "replace");
  PyErr_SetObject(nb::module_::import_("oarlock.errors").attr(type).ptr(), message.ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const oarlock::JobStopped&) {
    PyErr_SetNone(PyExc_SystemExit);
  } catch (const oarlock::NotFinite& error) {
    set_error("NotFiniteError", error);
  } catch (const oarlock::InputError& error) {
    set_error("InputError", error);
  } catch (const oarlock::StoreRefused& error) {
    set_error("InputError", error);
  } catch (const oarlock::Error& error) {
    set_error("Error", error);
  } catch (const std::runtime_error& error) {  // From the file system or the CUDA plug-in.
    set_error("Error", error);
  }
}

void bind_files(nb::module_& module) {
  using oarlock::FileWriter;
  using oarlock::Path;
  module.def("is_url", oarlock::is_url);
  module.def("refuse_unknown_url", oarlock::refuse_unknown_url);
  module.def("require_local",
             [](const Path& path, const std::string& what) { oarlock::require_local(path, what); });
  module.def("path_exists", oarlock::path_exists, oarlock::Released());
  module.def("read_file", [](const Path& path) {
    const std::string text =
        oarlock::without_gil([&] { return oarlock::read_file(path, SIZE_MAX); });
    return nb::bytes(text.data(), text.size());
  });
  nb::class_<FileWriter>(module, "FileWriter")
      .def("__init__",
           [](FileWriter* self, const Path& path, const std::vector<Path>& sources) {
             oarlock::without_gil([&] { oarlock::require_file_name(path); });
             new (self) FileWriter(path, oarlock::permissions_from(sources, path.parent_path()),
                                   oarlock::Leftovers::kNone);
           })
      .def("append",
           [](FileWriter& file, const nb::bytes& data) { file.append(data.c_str(), data.size()); })
      .def("commit", [](FileWriter& file) {
        const oarlock::WithoutGil released;
        file.commit(oarlock::Durability::kSurvivesPowerLoss);
      });
}

}  // namespace

NB_MODULE(_core, module) {       // NOLINT(performance-unnecessary-value-param)
  nb::set_leak_warnings(false);  // A daemon thread's executor is never freed.
  nb::register_exception_translator(translate);
  module.attr("version") = OARLOCK_VERSION;
  // Under `oarlock launch`, the options are those of its command line.
  if (!oarlock::launched_as()) oarlock::name_options_as_python();
  module.def("job_keys", [](const oarlock::Path& file) {
    return oarlock::settings_to_json(oarlock::read_keys_of_file(file));
  });
  module.def("stored_keys", [](const oarlock::Path& run) {
    return oarlock::settings_to_json(oarlock::read_setup(run).job.resolved);
  });
  module.def("is_launched", [] { return oarlock::launched_as().has_value(); });
  bind_files(module);
  oarlock::bind_external_session(module);
  oarlock::bind_program(module);
  oarlock::bind_script(module);
  oarlock::bind_serving(module);
  oarlock::bind_session(module);
}
