// Living with the interpreter's lock, its signals and its warnings.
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

/// Holds the lock while it lives, whether or not this thread had it.
class Locked {
 public:
  Locked();
  ~Locked() { PyGILState_Release(state_); }
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;

 private:
  PyGILState_STATE state_ = PyGILState_LOCKED;
};

/// The deleter of memory that belongs to a Python object, to which it holds a reference.
struct Keeper {
  nanobind::handle owner;

  void operator()(const void* /*memory*/) const {
    const Locked lock;
    owner.dec_ref();
  }
};

/// The library's warnings wait until their call has the lock again, and become RuntimeWarnings.
void collect_warnings();

/// Throws if a filter makes one an error.
void issue_warnings();

/// Returns call(), during which other Python threads run.
template <class Call>
auto unlocked(const Call& call) {
  auto result = [&] {
    const Unlocked scope;
    return call();
  }();
  issue_warnings();
  return result;
}

/// Makes long calls on the main thread run Python's signal handlers. If one raises, the call throws
/// Interrupted and leaves that error set.
void watch_for_signals();

}  // namespace faltung::python
