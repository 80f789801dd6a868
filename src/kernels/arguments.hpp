// The pieces of which the arguments of all kernels are made. Like the other headers that both the
// solvers and the kernels read, this is plain data: it is compiled for every instruction set, so it
// must not bring code along.
#pragma once

#include <cstdint>

#include "core/problem.hpp"

namespace faltung {

/// A position within a block of scratch.
using Offset = std::int32_t;

/// A matrix whose rows are contiguous.
template <class T>
struct Rows {
  T* data = nullptr;
  Index stride = 0;
};

/// One axis of a strided copy: its size, and its stride in the source and in the destination.
struct CopyAxis {
  Index size = 1;
  Index from = 0;
  Index to = 0;
};

/// The steps of the output stage that a kernel applies to a matrix of sums:
/// activation(scale * sum + bias). A kernel that takes a residual adds it before the activation.
template <class T>
struct PostOps {
  const T* scale = nullptr;  ///< Null stands for 1. If there is a scale, there is a bias too.
  const T* bias = nullptr;   ///< Null stands for 0.
  MatrixStrides strides{};   ///< Both have these strides, which are {0, 1}, {1, 0} or {0, 0}.
  Activation activation{};
};

/// One entry for each floating-point type. The 16-bit types are summed in float.
template <class ForFloat, class ForDouble = ForFloat>
struct PerType {
  ForFloat f32;
  ForDouble f64;
  ForFloat f16;
  ForFloat bf16;
};

}  // namespace faltung
