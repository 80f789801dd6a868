// How the loops of a packed kernel read their factors. Those of a product are plain matrices, while
// Strassen's method reads sums of blocks, and a convolution reads windows.
#pragma once

#include "solvers/blocks.hpp"
#include "solvers/operands.hpp"

namespace faltung {

/// The panels that a copy of some columns of B fills.
template <class T>
struct Panels {
  T* terms;      ///< The first panel's terms start here.
  Index width;   ///< A panel has so many columns.
  Index stride;  ///< The next panel starts so much later.
};

template <class T>
class Factors {
 public:
  virtual ~Factors() = default;

  /// Returns some rows of A, either where they lie or as a copy in `room`.
  virtual Rows<const T> read_rows(Source a, Range rows, Range terms, Rows<T> room,
                                  T* spare) const = 0;

  virtual void copy_columns(Source b, Range terms, Range columns, const Panels<T>& to,
                            T* spare) const = 0;

  /// Returns the memory that copy_columns() would read for one panel, if that is worth prefetching.
  virtual Upcoming find_columns(Source /*b*/, Range /*terms*/, Range /*columns*/) const {
    return {};
  }
};

/// Reads matrices with these strides.
template <class T>
class MatrixFactors final : public Factors<T> {
 public:
  MatrixFactors(const Kernels<T>& kernels, const MicroKernel<T>& packer, MatrixStrides a,
                MatrixStrides b)
      : kernels_(kernels), packer_(packer), a_(a), b_(b) {}

  Rows<const T> read_rows(Source a, Range rows, Range terms, Rows<T> room,
                          T* /*spare*/) const override {
    a = a + rows.first * a_.row + terms.first * a_.column;
    if (a.dtype == dtype_of<T> && is_contiguous(terms.size, a_.column))
      return {a.as<const T>(), a_.row};
    copy(kernels_, a, room.data, {{rows.size, a_.row, room.stride}, {terms.size, a_.column, 1}});
    return {room.data, room.stride};
  }

  void copy_columns(Source b, Range terms, Range columns, const Panels<T>& to,
                    T* /*spare*/) const override {
    packer_.pack_b({.from = corner(b, terms, columns).data,
                    .lines = {columns.size, b_.column},
                    .terms = {{terms.size, b_.row}},
                    .to = to.terms,
                    .width = to.width,
                    .panel = to.stride});
  }

  Upcoming find_columns(Source b, Range terms, Range columns) const override {
    const void* const first = corner(b, terms, columns).data;
    const Index bytes = b.element_bytes;
    if (b_.column == 1) return {first, terms.size, columns.size * bytes, b_.row * bytes};
    if (b_.row == 1) return {first, columns.size, terms.size * bytes, b_.column * bytes};
    return {};
  }

 private:
  Source corner(Source b, Range terms, Range columns) const {
    return b + terms.first * b_.row + columns.first * b_.column;
  }

  const Kernels<T>& kernels_;
  const MicroKernel<T>& packer_;
  MatrixStrides a_;
  MatrixStrides b_;
};

}  // namespace faltung
