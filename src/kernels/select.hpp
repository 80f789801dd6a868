// The kernel sets in this build, and the choice among them.
#pragma once

#include <span>
#include <string_view>

#include "faltung/array.hpp"

namespace faltung {

struct KernelSet;

/// Those that this CPU can run, the best first.
std::span<const KernelSet* const> available_kernels();

/// "avx512", "avx2", "neon" or "baseline".
std::string_view name_of(const KernelSet& kernels);

/// Runs `rounds` rounds of independent multiply-adds in registers; returns the operations done.
double run_multiply_adds(const KernelSet& kernels, DType dtype, Index rounds);

}  // namespace faltung
