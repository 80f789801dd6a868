// The post-ops on vectors, for the kernels that pass over sums in memory.
#pragma once

#include "kernels/activation.hpp"

namespace faltung::FALTUNG_ISA {

/// Returns a vector of scales or biases. Their `step` from one column to the next is 1 or 0.
template <class T, class Part>
FALTUNG_INLINE Vector<T> per_column(const T* values, Index step, Index column, Part part) {
  return step != 0 ? part.load(values + column) : splat(*values);
}

/// Returns scale * sums + bias, for the vector at this row and column. The two are not fused, so
/// that a batch norm has the same bits here as in a step of its own.
template <class T, class Part>
FALTUNG_INLINE Vector<T> scale_and_shift(const PostOps<T>& ops, Vector<T> sums, Index row,
                                         Index column, Part part) {
  if (ops.bias == nullptr) return sums;
  const Index first = row * ops.strides.row;
  const Vector<T> bias = per_column(ops.bias + first, ops.strides.column, column, part);
  if (ops.scale == nullptr) return sums + bias;
  return sums * per_column(ops.scale + first, ops.strides.column, column, part) + bias;
}

/// Applies ReLU or ReLU6, and leaves all other activations to activate().
template <class T>
class Rectifier {
 public:
  explicit Rectifier(Activation::Kind kind)
      : applies_(is_rectifier({kind})),
        high_(splat<T>(kind == Activation::relu6 ? 6 : __builtin_inf())) {}

  FALTUNG_INLINE Vector<T> operator()(Vector<T> x) const {
    return applies_ ? at_most(at_least(x, Vector<T>{}), high_) : x;
  }

 private:
  bool applies_;
  Vector<T> high_;
};

template <class T>
[[gnu::flatten]] void apply_post_ops(const PostOps<T>& given, Rows<T> sums, Index rows,
                                     Index columns) {
  const PostOps<T> ops = given;
  if (ops.bias == nullptr && sums.stride == columns) {  // The rows are one long run.
    columns *= rows;
    rows = 1;
  }
  const Rectifier<T> rectify(ops.activation.kind);
  const bool only_activates = ops.bias == nullptr && !is_rectifier(ops.activation);
  for (Index row = 0; row < rows && !only_activates; ++row) {
    T* const values = sums.data + row * sums.stride;
    for_each_vector<T>(columns, [&](Index at, auto part) {
      part.store(values + at, rectify(scale_and_shift(ops, part.load(values + at), row, at, part)));
    });
  }
  if (!fits_in_registers(ops.activation)) activate<T>(ops.activation, sums, rows, columns);
}

}  // namespace faltung::FALTUNG_ISA
