// Running on the threads of a host program, such as PyTorch. OpenMP's threads spin for long after
// each of the host's own loops, and would take the cores from a second pool.
#pragma once

#include "core/context.hpp"

namespace faltung {

/// Two entry points of the OpenMP runtime that the host has loaded. GCC's, LLVM's and Intel's all
/// have them.
struct OpenMP {
  void (*parallel)(void (*body)(void*), void* data, unsigned threads, unsigned flags);
  int (*thread_number)();
};

/// Lets calls run on this runtime's thread teams. It has no effect in a forked child, where the
/// runtime would wait for threads that are gone.
void adopt_openmp(const OpenMP& runtime);

/// Sets the size of the host's thread team for this thread's calls, and returns the previous size.
/// With 0, the calls do not run on the host's threads.
int set_host_threads(int threads);
int host_threads();

/// Lends an executor and scratch, either of which may be null, to this thread's calls while it
/// lives.
class ScopedLoan {
 public:
  ScopedLoan(Executor* threads, std::span<std::byte> scratch);
  ~ScopedLoan();
  ScopedLoan(const ScopedLoan&) = delete;
  ScopedLoan& operator=(const ScopedLoan&) = delete;

  Executor* const executor;
  const std::span<std::byte> workspace;

 private:
  const ScopedLoan* outer_;
};

/// Returns the scratch that is lent to this thread's calls. Its data is null if there is none.
std::span<std::byte> lent_workspace();

/// Returns the executor that is lent to this thread's calls; or else the host's thread team, if
/// they are to run on that; or else the library's pool.
Executor& current_executor();

}  // namespace faltung
