// A map is one elementwise pass over strided arrays: a copy, a fill, an addition, or the post-ops
// that follow a product.
#pragma once

#include <array>

#include "core/plan.hpp"
#include "faltung/fused.hpp"

namespace faltung::cuda {

/// An axis, and each operand's stride along it. The output's stride may be 0 only if the size is 1.
struct MapAxis {
  Index size = 1;
  Index input = 0;
  Index bias = 0;
  Index residual = 0;
  Index output = 0;
};

struct Map {
  DType dtype = DType::float32;
  Activation activation{};
  int rank = 0;
  std::array<MapAxis, max_rank> axes{};  ///< The axes may be in any order, and none has size 0.

  void add(const MapAxis& axis) { axes.at(rank++) = axis; }
};

/// Computes output = activation(input + (bias or number) + residual), where any of the three arrays
/// may be null. The input or the residual may be the output itself, with the same strides. A copy
/// keeps the sign of zero.
void launch_map(const Map& map, const Operands& operands, GpuStream stream);

}  // namespace faltung::cuda
