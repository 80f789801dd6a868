// A fused loop applies a list of element-wise instructions to its inputs in one pass over memory,
// and stores or sums some of their results. A training step's norms, activations, dropout and
// residual sums all become such loops.
//
//   the whole shape  ->  boxes, one for each task  ->  tiles, in L1  ->  strips, in registers
//
// The instructions are interpreted. That costs less than a cycle for each instruction and vector,
// which mostly hides behind the wait for memory, and no compiler has to run. The boxes do not
// depend on the threads, so neither does the order of any sum.
#pragma once

#include <span>
#include <vector>

#include "graph/slot.hpp"
#include "training/strip_program.hpp"

namespace faltung::training {

/// An array of real numbers, of bool, or of bits. Its strides are for the axes of the loop, and are
/// 0 where an input is broadcast or an output is reduced.
struct Operand {
  void* data = nullptr;
  DType type = DType::float32;
  Dims strides{};
  bool is_mask = false;  ///< A mask's strides count bits. See mask_bytes() for its size.
};

/// The arrays of one run. All reduced outputs have the type of the loop, and one layout without
/// gaps. An output may be an input that no later instruction reads, unless the loop has a pool.
struct Arrays {
  Dims shape;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
};

/// The windows of a max-pool along one axis.
struct PoolAxis {
  Index kernel = 1;
  Index stride = 1;
  Index padding = 0;
  Index dilation = 1;
};

/// A max-pool, with an entry for each axis of the loop. Its taps are numbered in row-major order.
struct Pool {
  static constexpr Index most_taps = 256;

  std::vector<PoolAxis> axes;
  MutableView values;   ///< The pool's result, or its gradient.
  MutableView winners;  ///< For each window, a uint8 with the number of the tap that has won.
};

class Loop {
 public:
  /// `type` is float32 or float64, and `order` is the layout that the loop walks in. Throws
  /// ValueError if the parts do not fit together.
  Loop(DType type, const graph::Order& order, int inputs, std::span<const Instruction> instructions,
       std::span<const Output> outputs);

  void run(const Arrays& arrays) const;

  /// Pools the first output in cache, in place of storing it; its entry in `arrays` is ignored.
  /// Nothing may be reduced, and if windows overlap there may be no other output.
  void run_and_pool(const Arrays& arrays, const Pool& pool) const;

  /// Takes the gradient of a pool's input as the first input, and forms that in cache too.
  void unpool_and_run(const Arrays& arrays, const Pool& pool) const;

  DType type() const { return type_; }
  const graph::Order& order() const { return order_; }
  int inputs() const { return inputs_; }
  std::span<const Output> outputs() const { return outputs_; }
  const StripProgram& program() const { return program_; }

 private:
  void check(const Arrays& arrays) const;

  DType type_;
  graph::Order order_;
  int inputs_;
  std::vector<Output> outputs_;
  StripProgram program_;
};

/// Returns the size of a mask with so many bits: whole words, and one more that may be read.
constexpr Index mask_bytes(Index bits) { return (bits + 31) / 32 * 4 + 4; }

}  // namespace faltung::training
