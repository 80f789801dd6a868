// Typed pointers into a call's operands, and the strided copies between those and scratch.
#pragma once

#include <initializer_list>
#include <span>
#include <utility>

#include "core/plan.hpp"
#include "kernels/select.hpp"

namespace faltung {

/// Returns pointer + offset. An operand that is absent stays null.
template <class T>
T* moved(T* pointer, Index offset) {
  return pointer == nullptr ? nullptr : pointer + offset;
}

/// A pointer into one of the caller's arrays, whose type is known only at run time.
template <class Byte>
struct StoredPointer {
  using Void = std::conditional_t<std::is_const_v<Byte>, const void, void>;

  Byte* data;
  std::int32_t element_bytes;
  DType dtype;

  StoredPointer(Void* first, DType type)
      : data(static_cast<Byte*>(first)),
        element_bytes(static_cast<std::int32_t>(size_of(type))),
        dtype(type) {}

  StoredPointer operator+(Index offset) const {
    StoredPointer further = *this;
    further.data = moved(data, offset * element_bytes);
    return further;
  }

  /// The elements may be read through the result only if they are of type T.
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

using Source = StoredPointer<const std::byte>;
using Target = StoredPointer<std::byte>;

/// Returns whether the input and the weight must be converted before they are multiplied.
template <class Problem>
bool converts_factors(const Problem& p) {
  return p.types.input != p.types.sums || p.types.weight != p.types.sums;
}

/// Where the operands of a part of a problem start, in elements.
struct PartOffsets {
  Index input = 0;
  Index weight = 0;
  Index channel = 0;  ///< This moves the scale and the bias.
  Index residual = 0;
  Index output = 0;
};

inline Operands offset_by(Operands all, const Types& types, const PartOffsets& offsets) {
  all.input = (Source(all.input, types.input) + offsets.input).data;
  all.weight = (Source(all.weight, types.weight) + offsets.weight).data;
  all.scale = (Source(all.scale, types.sums) + offsets.channel).data;
  all.bias = (Source(all.bias, types.sums) + offsets.channel).data;
  all.residual = (Source(all.residual, types.residual) + offsets.residual).data;
  all.output = (Target(all.output, types.output) + offsets.output).data;
  return all;
}

/// Returns the stride from one output channel's scale and bias to the next's.
inline Index bias_step_of(const ConvProblem& problem) {
  return problem.epilogue.bias == BiasKind::vector ? 1 : 0;
}

using CopyAxes = std::initializer_list<CopyAxis>;

template <class T>
void copy(const Kernels<T>& kernels, const T* from, T* to, CopyAxes axes) {
  kernels.copy(from, to, axes.begin(), static_cast<int>(axes.size()));
}

template <class T>
void copy(const Kernels<T>& kernels, Source from, T* to, CopyAxes axes) {
  copies_for(kernels, from.dtype).read(from.data, to, axes.begin(), static_cast<int>(axes.size()));
}

template <class T>
void add(const Kernels<T>& kernels, const T* from, T* to, CopyAxes axes) {
  kernels.add(from, to, axes.begin(), static_cast<int>(axes.size()));
}

template <class T>
void add(const Kernels<T>& kernels, Source from, T* to, CopyAxes axes) {
  copies_for(kernels, from.dtype)
      .read_adding(from.data, to, axes.begin(), static_cast<int>(axes.size()));
}

template <class T>
void fill(const Kernels<T>& kernels, T value, T* to, Index count) {
  copy(kernels, &value, to, {{count, 0, 1}});
}

/// The operands of one of a MatmulProblem's products, or of a block of one.
struct Matrices {
  Source a;
  Source b;
  Index channel = 0;  ///< This is the offset into the scale and the bias.
  Source residual;
  Target c;

  /// `exchanged` says that the problem is the transposed() one, whose A is the caller's B.
  Matrices(const Operands& operands, const Types& types, bool exchanged = false)
      : a(exchanged ? operands.weight : operands.input, types.input),
        b(exchanged ? operands.input : operands.weight, types.weight),
        residual(operands.residual, types.residual),
        c(operands.output, types.output) {}

  void advance(const BatchAxis& axis, Index steps) {
    a = a + steps * axis.a;
    b = b + steps * axis.b;
    channel += steps * axis.bias;
    residual = residual + steps * axis.residual;
    c = c + steps * axis.c;
  }

  /// Moves to the product with this number among those of the first `rank` batch axes.
  void advance(const MatmulProblem& p, Index number, int rank) {
    for (int axis = rank - 1; axis >= 0; --axis) {
      advance(p.batch[axis], number % p.batch[axis].size);
      number /= p.batch[axis].size;
    }
  }

  /// Moves to the block of the result that starts at this row and column.
  void advance_to(const MatmulProblem& p, Index row, Index column) {
    advance({1, p.a.row, 0, p.bias.row, p.residual.row, p.c.row}, row);
    advance({1, 0, p.b.column, p.bias.column, p.residual.column, p.c.column}, column);
  }
};

/// The matrices of a layer's weight. They differ along one batch axis at most: that of a
/// convolution's groups.
struct WeightMatrices {
  Index count = 1;
  Index stride = 0;  ///< The caller's weight has them so far apart.

  /// Finds the matrices of B, and makes the problem walk packed ones of `packed_size` instead.
  static WeightMatrices replace_in(MatmulProblem& p, Index packed_size) {
    for (int axis = 0; axis < p.batch_rank; ++axis) {
      BatchAxis& batch = p.batch[axis];
      if (batch.b != 0) return {batch.size, std::exchange(batch.b, packed_size)};
    }
    return {};
  }
};

/// An axis of size 1 has the stride 0, and is as contiguous as any.
constexpr bool is_contiguous(Index size, Index stride) { return size <= 1 || stride == 1; }

}  // namespace faltung
