// Living with the interpreter's lock and its signals.
#pragma once

#include <nanobind/nanobind.h>

namespace faltung::python {

/// Lets other Python threads run while it lives.
class Unlocked {
 public:
  Unlocked() : state_(PyEval_SaveThread()) {}
  ~Unlocked();
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

 private:
  PyThreadState* state_;
};

/// Makes long calls on the main thread run Python's signal handlers. If one raises, the call throws
/// Interrupted and leaves that error set.
void watch_for_signals();

}  // namespace faltung::python
