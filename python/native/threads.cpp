// Takes and releases the GIL, runs Python's signal handlers during long calls, and queues warnings.
#include "threads.hpp"

#include <pthread.h>
#include <unistd.h>

#include <string>
#include <utility>
#include <vector>

#include "faltung/errors.hpp"
#include "faltung/options.hpp"

namespace faltung::python {
namespace {

namespace nb = nanobind;

unsigned long main_thread = 0;

thread_local std::vector<std::string> warnings;

bool handler_raised() {
  if (PyThread_get_thread_ident() != main_thread) return false;
  const nb::gil_scoped_acquire lock;
  return PyErr_CheckSignals() != 0;
}

/// Blocks this thread for good. Before 3.14, an interpreter that is shutting down unwinds the
/// daemon threads that ask for the GIL, which would abort the process. Later ones park them, as
/// this does.
[[noreturn]] void park() {
  for (;;) pause();
}

}  // namespace

GilReleased::~GilReleased() {
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    park();
  }
}

GilHeld::GilHeld() {
  try {
    state_ = PyGILState_Ensure();
  } catch (...) {
    park();
  }
}

void collect_warnings() {
  set_warning_handler([](std::string_view message) { warnings.emplace_back(message); });
}

void issue_warnings() {
  if (warnings.empty()) return;
  const nb::object issue = nb::module_::import_("faltung._warnings").attr("issue");
  for (const std::string& message : std::exchange(warnings, {}))
    issue(nb::bytes(message.data(), message.size()));
}

void watch_for_signals() {
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  pthread_atfork(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });
  set_interrupt_check(handler_raised);
}

}  // namespace faltung::python
