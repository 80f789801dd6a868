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

/// The same for a pointer without a type.
inline const void* moved(const void* pointer, Index offset, DType dtype) {
  return moved(static_cast<const std::byte*>(pointer), offset * size_of(dtype));
}
inline void* moved(void* pointer, Index offset, DType dtype) {
  return moved(static_cast<std::byte*>(pointer), offset * size_of(dtype));
}

template <class T>
void copy(const Kernels<T>& kernels, const T* from, T* to, std::initializer_list<CopyAxis> axes) {
  kernels.copy(from, to, axes.begin(), static_cast<int>(axes.size()));
}

template <class T>
void fill(const Kernels<T>& kernels, T value, T* to, Index count) {
  copy(kernels, &value, to, {{count, 0, 1}});
}

/// The operands of one of a MatmulProblem's products.
template <class T>
struct Matrices {
  const T* a;
  const T* b;
  const T* bias;
  const T* residual;
  T* c;

  /// `exchanged` is for the transposed() problem.
  explicit Matrices(const Operands& operands, bool exchanged = false)
      : a(static_cast<const T*>(exchanged ? operands.weight : operands.input)),
        b(static_cast<const T*>(exchanged ? operands.input : operands.weight)),
        bias(static_cast<const T*>(operands.bias)),
        residual(static_cast<const T*>(operands.residual)),
        c(static_cast<T*>(operands.output)) {}

  void advance(const BatchAxis& axis, Index steps) {
    a = moved(a, steps * axis.a);
    b = moved(b, steps * axis.b);
    bias = moved(bias, steps * axis.bias);
    residual = moved(residual, steps * axis.residual);
    c += steps * axis.c;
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
