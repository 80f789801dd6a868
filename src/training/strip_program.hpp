// Compiles a loop's instructions into steps for the kernels' interpreter, which has one
// accumulator.
#pragma once

#include <vector>

#include "kernels/training_set.hpp"
#include "training/instructions.hpp"

namespace faltung::training {

struct StripProgram {
  /// The instructions and the outputs must have been checked.
  StripProgram(int inputs, std::span<const Instruction> instructions,
               std::span<const Output> outputs);

  std::vector<StripStep> steps;

  /// The slots are the inputs, then the outputs, and then the temporaries, which hold one strip.
  int slot_count;
};

}  // namespace faltung::training
