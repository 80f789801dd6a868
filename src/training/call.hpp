// The kernels and the threads of one call, as this thread's options give them.
#pragma once

#include "api/settings.hpp"
#include "graph/steps/run_step.hpp"
#include "kernels/training_set.hpp"
#include "runtime/host_threads.hpp"

namespace faltung::training {

class Call {
 public:
  Call() : Call(current_settings().request.resources) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  const TrainingSet& kernels() const { return *step.kernels.operators->training; }

  template <class T>
  const TrainingKernels<T>& kernels_of() const {
    if constexpr (std::same_as<T, float>) {
      return kernels().f32;
    } else {
      return kernels().f64;
    }
  }

  Context context;
  graph::StepCall step;

 private:
  explicit Call(const Resources& resources)
      : context{.workspace = {},
                .executor = &current_executor(),
                .flush_subnormals = resources.accuracy == Accuracy::fast},
        step{nullptr, {}, *resources.kernels, resources.threads, context, nullptr} {}
};

}  // namespace faltung::training
