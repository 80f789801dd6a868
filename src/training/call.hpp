// The kernels and the threads of one call of a training step.
#pragma once

#include "graph/steps/step_runner.hpp"
#include "kernels/training_set.hpp"

namespace faltung::training {

class Call : public graph::StepRunner {
 public:
  const TrainingSet& kernels() const { return *step.kernels.operators->training; }

  template <class T>
  const TrainingKernels<T>& kernels_of() const {
    if constexpr (std::same_as<T, float>) {
      return kernels().f32;
    } else {
      return kernels().f64;
    }
  }
};

}  // namespace faltung::training
