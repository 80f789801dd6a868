// The inverse of a micro-kernel's packer for B. It is the same for every micro-kernel, since
// Product fixes the layout of the panels.
#pragma once

#include "solvers/operands.hpp"

namespace faltung {

/// Copies the panels that MicroKernel::pack_b(block) has written back to where it read them, which
/// must be writable and of the type T.
template <class T>
void unpack_panels(const Kernels<T>& kernels, const PackBlock<T>& block) {
  const auto [columns, stride] = block.lines;
  for (Index first = 0; first < columns; first += block.width) {
    std::array<CopyAxis, 6> axes = {{{block.repeat.size, block.repeat.to, block.repeat.from},
                                     {std::min(block.width, columns - first), 1, stride}}};
    Index term_stride = block.width;
    for (int axis = 3; axis >= 0; term_stride *= block.terms[axis--].size)
      axes[2 + axis] = {block.terms[axis].size, term_stride, block.terms[axis].stride};
    kernels.copy(block.to + first / block.width * block.panel,
                 static_cast<T*>(const_cast<void*>(block.from)) + first * stride, axes.data(),
                 axes.size());
  }
}

}  // namespace faltung
