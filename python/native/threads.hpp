// Declares how calls deal with the interpreter's lock (the GIL), its signals and its warnings.
#pragma once

#include <nanobind/nanobind.h>

namespace faltung::python {

/// Releases the GIL while it lives, so that other Python threads can run.
class GilReleased {
 public:
  GilReleased() : state_(PyEval_SaveThread()) {}
  ~GilReleased();
  GilReleased(const GilReleased&) = delete;
  GilReleased& operator=(const GilReleased&) = delete;

 private:
  PyThreadState* state_;
};

/// Holds the GIL while it lives, whether or not this thread had it before.
class GilHeld {
 public:
  GilHeld();
  ~GilHeld() { PyGILState_Release(state_); }
  GilHeld(const GilHeld&) = delete;
  GilHeld& operator=(const GilHeld&) = delete;

 private:
  PyGILState_STATE state_ = PyGILState_LOCKED;
};

/// The deleter of memory that belongs to a Python object, to which it holds a reference.
struct OwnerDeleter {
  nanobind::handle owner;

  void operator()(const void* /*memory*/) const {
    const GilHeld lock;
    owner.dec_ref();
  }
};

/// Makes the library's warnings wait until their call has the GIL again.
void collect_warnings();

/// Issues this thread's waiting warnings as RuntimeWarnings. Throws if a filter makes one an error.
void issue_warnings();

/// Returns call(), which runs without the GIL, and then issues its warnings.
template <class Call>
auto without_gil(const Call& call) {
  auto result = [&] {
    const GilReleased scope;
    return call();
  }();
  issue_warnings();
  return result;
}

/// Makes long calls on the main thread run Python's signal handlers. If one raises, the call throws
/// Interrupted and leaves that error set.
void watch_for_signals();

}  // namespace faltung::python
