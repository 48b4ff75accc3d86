// The native half of the Python package. It works with node numbers and flat arrays; the Python
// half gives them types, names and documentation. python/oarlock/_core.pyi describes it.

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>

#include "common/core/error.h"
#include "common/core/file.h"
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
  } catch (const oarlock::Error& error) {
    set_error("Error", error);
  } catch (const std::runtime_error& error) {  // From the file system or the CUDA plug-in.
    set_error("Error", error);
  }
}

}  // namespace

NB_MODULE(_core, module) {       // NOLINT(performance-unnecessary-value-param)
  nb::set_leak_warnings(false);  // A daemon thread's executor is never freed.
  nb::register_exception_translator(translate);
  module.attr("version") = OARLOCK_VERSION;
  module.def("refuse_url", oarlock::refuse_url);
  module.def("permissions_from",
             [](const std::vector<oarlock::Path>& sources, const oarlock::Path& folder) {
               return static_cast<int>(oarlock::permissions_from(sources, folder));
             });
  oarlock::bind_program(module);
  oarlock::bind_script(module);
  oarlock::bind_serving(module);
  oarlock::bind_session(module);
}
