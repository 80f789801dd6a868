// Defines the module faltung._native, and turns the library's exceptions into Python's.
#include <cerrno>
#include <filesystem>

#include "arrays.hpp"
#include "bindings.hpp"
#include "faltung/errors.hpp"
#include "threads.hpp"

namespace {

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const faltung::TypeError& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    errno = error.code().value();
    PyErr_SetFromErrnoWithFilename(PyExc_OSError, error.path1().c_str());
  } catch (const faltung::Interrupted&) {
    // The signal's handler has set its error.
  }
}

}  // namespace

/// Other packages have a module of this name too. threadpoolctl knows this one by the symbol.
extern "C" NB_EXPORT const char* faltung_python_version() { return FALTUNG_VERSION; }

NB_MODULE(_native, module) {
  using namespace faltung::python;
  nb::set_leak_warnings(false);  // A daemon thread may hold a layer to the very end.
  nb::register_exception_translator(translate);
  const nb::exception<faltung::DeviceError> device_error(module, "DeviceError", PyExc_RuntimeError);
  device_error.attr("__module__") = "faltung";
  device_error.attr("__doc__") = "A GPU cannot be used, or its driver or a library has failed.";
  module.attr("__version__") = FALTUNG_VERSION;
  import_numpy(module);
  watch_for_signals();
  collect_warnings();
  bind_calls(module);
  bind_filters(module);
  bind_fingerprints(module);
  bind_gpu(module);
  bind_gradients(module);
  bind_graphs(module);
  bind_lines(module);
  bind_reports(module);
  bind_streams(module);
  bind_tensors(module);
  bind_training(module);
}
