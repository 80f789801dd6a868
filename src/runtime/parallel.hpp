// The parallel loop, by which plans divide their tasks among a team of threads.
#pragma once

#include <cstddef>

#include "core/context.hpp"
#include "core/function_ref.hpp"
#include "faltung/array.hpp"
#include "runtime/float_mode.hpp"

namespace faltung {

/// One of the threads inside parallel_for.
struct Worker {
  std::byte* scratch;          ///< This thread's own part of the workspace.
  Cancellation* cancellation;  ///< It is null if nobody can interrupt the call.
  bool is_caller;
  FloatMode host_mode{};  ///< The caller's floating-point mode, in which its interrupt check runs.

  /// A task may note here what it has left in the scratch, so that this thread's next task can
  /// reuse it.
  mutable Index holds = -1;

  /// Returns whether the call is to stop. A task that can last more than some milliseconds asks now
  /// and then, and returns if so.
  bool cancelled() const;
};

/// How a plan's work is divided: the number of its tasks, and the thread team that runs them.
struct Division {
  Index tasks = 1;
  int threads = 1;
  std::size_t scratch_bytes = 0;  ///< Each thread gets so much, which is a multiple of 64.
};

using LoopBody = FunctionRef<void(Index task, const Worker& worker)>;

/// Runs each task once, in the context's floating-point mode, unless it is cancelled first.
/// Each thread starts on a run of neighbouring tasks, the same one in every call, so that its data
/// is still in its cache; when that is done it takes over what the others have left.
void parallel_for(const Context& context, const Division& division, LoopBody body);

/// A test sets this to simulate more cores than its machine has. It then gets the loops that the
/// executor's threads would share.
inline void (*simulated_cores)(const Context&, const Division&, LoopBody) = nullptr;

}  // namespace faltung
