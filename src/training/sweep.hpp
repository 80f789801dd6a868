// A sweep is one run of a loop: its arrays with their axes in the order of memory, the boxes of its
// tasks, and the totals of its reductions.
#pragma once

#include "training/boxes.hpp"
#include "training/call.hpp"
#include "training/loop.hpp"

namespace faltung::training {

/// One number for each of a loop's inputs, and then for each of its outputs.
using PerOperand = std::array<Index, most_operands>;

class Sweep {
 public:
  Sweep(const Loop& the_loop, const Arrays& the_arrays);

  const Operand& operand(int number) const {
    return number < loop.inputs() ? arrays.inputs[number] : arrays.outputs[number - loop.inputs()];
  }

  /// Returns sizes or strides in the order of the sweep. There is always at least one axis.
  Dims sorted(const Dims& values, Index missing = 0) const;

  /// Returns the number of elements that a task should take.
  Index task_elements() const;

  /// Returns the threads and the scratch for these tasks, each of which needs `extra` elements
  /// behind its registers.
  Division division(const Grid& grid, Index extra = 0) const;

  /// Cuts the shape into boxes, and makes room for their totals.
  Grid cut();

  /// Boxes that differ along a reduced axis add to different slabs. A slab has `reduced_count`
  /// totals for each sum, and three times as many for each mean with its variance.
  double* slab_of(const Grid& grid, const Box& box) const;

  /// Adds up the slabs in order, and writes the reduced outputs.
  template <class T>
  void finish() const;

  Index register_elements() const { return register_stride * registers; }

  const Call call;
  const Loop& loop;
  const Arrays& arrays;
  int operands;
  Dims axes;  ///< These are the loop's axes, from the innermost to the outermost.
  Dims sizes;
  Index registers;  ///< There is one for each slot of the program.
  Index tile;       ///< A register holds so many elements.
  Index register_stride;
  int first_reduced = -1;  ///< The number of the first operand that is reduced, if there is one.
  Index reduced_count = 0;

 private:
  bool is_reduced(int axis) const;

  Index count_ = 1;
  Index slab_size_ = 0;
  Index slabs_ = 1;
  std::shared_ptr<void> totals_;
};

/// Returns the number of totals that each element of such an output needs.
constexpr Index totals_for(Output::Kind kind) {
  return kind == Output::sum ? 1 : kind == Output::mean ? 3 : 0;
}

}  // namespace faltung::training
