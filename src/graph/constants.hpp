// The memory behind a network's constants. Many are views, and several may lie in one block.
#pragma once

#include <map>

#include "graph/network.hpp"

namespace faltung::graph {

/// An order in which two tensors are equivalent if either can stand for the other: they have the
/// same type, shape, strides and bits. Different weights mostly part at their first element.
struct ByContents {
  bool operator()(const Tensor& a, const Tensor& b) const;
};

/// The size of each block that holds a constant, by its owner.
using Holdings = std::map<const void*, std::size_t>;

Holdings holdings_of(const Network& network);

/// The size of the blocks that are not among `others`.
std::size_t count_apart(const Holdings& holdings, const Holdings& others = {});

}  // namespace faltung::graph
