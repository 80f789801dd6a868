// The element-wise functions that need no rounding.
#pragma once

#include "kernels/operator_set.hpp"

namespace faltung::FALTUNG_ISA {

void map_exactly(Map function, DType type, const ExactRun& run);

}  // namespace faltung::FALTUNG_ISA
