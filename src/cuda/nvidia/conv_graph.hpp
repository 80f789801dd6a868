// A DenseConv as a graph of cuDNN's operations.
#pragma once

#include <cstdint>
#include <vector>

#include "cuda/nvidia/descriptor.hpp"
#include "cuda/vendor.hpp"

namespace faltung::cuda {

/// Returns 2 or 3, since cuDNN has no convolution with fewer axes.
int spatial_rank(const DenseConv& conv);

/// Returns the operations in the order in which they run. The list is empty if cuDNN cannot express
/// the convolution, or has no fast engine for its post-ops.
std::vector<Descriptor> conv_operations(const DenseConv& conv);

/// Returns cuDNN's "variant pack", which gives the operations' tensors their addresses.
Descriptor bind_operands(const Epilogue& epilogue, const Operands& operands, void* workspace);

}  // namespace faltung::cuda
