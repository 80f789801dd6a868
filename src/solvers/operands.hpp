// A call's operands with their element type, and moving about in them.
#pragma once

#include <initializer_list>

#include "core/plan.hpp"
#include "kernels/select.hpp"

namespace faltung {

/// An operand that is absent stays null.
template <class T>
T* moved(T* pointer, Index offset) {
  return pointer == nullptr ? nullptr : pointer + offset;
}

/// A pointer into one of the caller's arrays, whose type only the kernels know.
template <class Byte>
struct StoredPointer {
  using Void = std::conditional_t<std::is_const_v<Byte>, const void, void>;

  Byte* data;
  Index element_bytes;

  StoredPointer(Void* first, Index bytes) : data(static_cast<Byte*>(first)), element_bytes(bytes) {}
  StoredPointer(Void* first, DType dtype) : StoredPointer(first, size_of(dtype)) {}

  StoredPointer operator+(Index offset) const {
    return {moved(data, offset * element_bytes), element_bytes};
  }

  /// For a problem whose stored type is its working type.
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

using Source = StoredPointer<const std::byte>;
using Target = StoredPointer<std::byte>;

/// Whether the operands must pass through scratch to be converted.
template <class Problem>
bool converts(const Problem& problem) {
  return problem.dtype != working_type(problem.dtype);
}

/// From one output channel's bias to the next's.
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
  kernels.read(from.data, to, axes.begin(), static_cast<int>(axes.size()));
}

template <class T>
void copy(const Kernels<T>& kernels, const T* from, Target to, CopyAxes axes) {
  kernels.write(from, to.data, axes.begin(), static_cast<int>(axes.size()));
}

template <class T>
void add(const Kernels<T>& kernels, const T* from, T* to, CopyAxes axes) {
  kernels.add(from, to, axes.begin(), static_cast<int>(axes.size()));
}

template <class T>
void fill(const Kernels<T>& kernels, T value, T* to, Index count) {
  copy(kernels, &value, to, {{count, 0, 1}});
}

template <class T>
void activate(const Kernels<T>& kernels, const Activation& activation, T* values, Index count) {
  if (activation.kind == Activation::none) return;
  Product<T> steps;  // A product without terms is just its epilogue.
  steps.rows = 1;
  steps.columns = count;
  steps.addend = {values, count};
  steps.activation = activation;
  steps.c = {values, count};
  kernels.multiply(steps);
}

/// The operands of one of a MatmulProblem's products.
template <class T>
struct Matrices {
  Source a;
  Source b;
  const T* bias;
  Source residual;
  Target c;

  /// `exchanged` is for the transposed() problem.
  Matrices(const Operands& operands, DType dtype, bool exchanged = false)
      : a(exchanged ? operands.weight : operands.input, dtype),
        b(exchanged ? operands.input : operands.weight, dtype),
        bias(static_cast<const T*>(operands.bias)),
        residual(operands.residual, dtype),
        c(operands.output, dtype) {}

  void advance(const BatchAxis& axis, Index steps) {
    a = a + steps * axis.a;
    b = b + steps * axis.b;
    bias = moved(bias, steps * axis.bias);
    residual = residual + steps * axis.residual;
    c = c + steps * axis.c;
  }

  /// To the product with this number among those of the first `rank` batch axes.
  void advance(const MatmulProblem& p, Index number, int rank) {
    for (int axis = rank - 1; axis >= 0; --axis) {
      advance(p.batch[axis], number % p.batch[axis].size);
      number /= p.batch[axis].size;
    }
  }

  /// To the block of the result that starts here.
  void advance_to(const MatmulProblem& p, Index row, Index column) {
    advance({1, p.a.row, 0, p.bias.row, p.residual.row, p.c.row}, row);
    advance({1, 0, p.b.column, p.bias.column, p.residual.column, p.c.column}, column);
  }
};

/// An axis of size 1 has the stride 0, and is as contiguous as any.
constexpr bool is_contiguous(Index size, Index stride) { return size <= 1 || stride == 1; }

}  // namespace faltung
