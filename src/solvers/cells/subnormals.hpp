// The instructions for bfloat16 take subnormal numbers for zero, and flush such sums too. These
// functions tell whether a call's numbers are small enough for that to happen. The answer does not
// depend on how the call is divided, so neither do its bits.
#pragma once

#include "solvers/cells/layer.hpp"

namespace faltung {

/// Returns CellSet::least_bfloat16 of a layer's whole input.
unsigned least_input(const CellLayer& layer, const KernelSet& kernels, const Operands& operands,
                     const Context& context, int threads);

/// Takes the least sizes of two factors. If this returns false, both are normal, and all of their
/// products are multiples of the least normal float32.
constexpr bool may_underflow(unsigned least_a, unsigned least_b) {
  constexpr unsigned fraction_bits = 7;
  constexpr unsigned bias = 127;
  const unsigned a = least_a >> fraction_bits;
  const unsigned b = least_b >> fraction_bits;
  return a == 0 || b == 0 || a + b < bias + 1 + 2 * fraction_bits;
}

}  // namespace faltung
