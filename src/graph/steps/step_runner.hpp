// The kernels and the threads of a call from outside a program, as this thread's options give them.
#pragma once

#include "api/settings.hpp"
#include "graph/steps/run_step.hpp"
#include "runtime/host_threads.hpp"

namespace faltung::graph {

class StepRunner {
 public:
  StepRunner() : StepRunner(current_settings().request) {}
  StepRunner(const StepRunner&) = delete;
  StepRunner& operator=(const StepRunner&) = delete;

  /// Does what StepCall::for_each_task() does, and throws Interrupted if the host asks for that.
  void for_each_task(const Division& division, LoopBody body) const {
    Cancellation cancellation(interrupt_check_);
    Context own = context;
    own.cancellation = interrupt_check_ != nullptr ? &cancellation : nullptr;
    StepCall{nullptr, {}, step.kernels, step.threads, own, nullptr}.for_each_task(division, body);
    if (cancellation.requested()) throw Interrupted();
  }

  Context context;
  StepCall step;

 private:
  explicit StepRunner(const Request& request)
      : context{.workspace = {},
                .executor = &current_executor(),
                .flush_subnormals = request.resources.accuracy == Accuracy::fast},
        step{nullptr, {}, *request.resources.kernels, request.resources.threads, context, nullptr},
        interrupt_check_(request.interrupt_check) {}

  bool (*interrupt_check_)();
};

}  // namespace faltung::graph
