// Runs a loop's instructions on the tiles of one box. A tile is a run of elements in a register, or
// in an array that already has them in that order, so every instruction is one flat loop. An input
// that is broadcast, such as a norm's scale, is spread over a register once for all tiles.
#pragma once

#include "training/sweep.hpp"

namespace faltung::training {

/// An operand that a task keeps in its scratch, without gaps, in place of the caller's array.
struct LocalOperand {
  int number = -1;
  void* data = nullptr;
};

/// `registers` has room for sweep.register_elements(), and `slab` is the box's.
template <class T>
void run_tiles(const Sweep& sweep, const Box& box, T* registers, double* slab,
               LocalOperand local = {});

}  // namespace faltung::training
