// Measures and compares the memory of a network's constants. Many are views, and several may lie in
// one block.
#pragma once

#include "graph/network.hpp"

namespace faltung::graph {

/// An order in which two tensors are equivalent if either can stand for the other: they have the
/// same type, shape, strides and bits. Different weights mostly part at their first element.
struct ByContents {
  bool operator()(const Tensor& a, const Tensor& b) const;
};

inline Tensor as_tensor(const OwnedView& weight) {
  Tensor tensor(weight.view);
  tensor.owner = weight.owner;
  return tensor;
}

/// Returns the size of the blocks that hold the network's constants.
std::size_t count_constants(const Network& network);

/// Returns the size of the blocks that a specialized network holds and its `original` does not.
std::size_t count_folded(const Network& network, const Network& original);

}  // namespace faltung::graph
