// A micro-kernel is the inner loop of products and convolutions: it forms a tile of mr x nr sums in
// registers. As in BLIS, it comes as one record with its packers, its block sizes and its cost, and
// a solver takes all of those from the record. docs/writing-a-kernel.md shows how to add one.
#pragma once

#include "kernels/arguments.hpp"

namespace faltung {

/// The argument of a micro-kernel. A is rows x depth, B is depth x columns, and
///
///     C = activation(scale * (A B + C if `accumulate`) + bias + residual).
///
/// An element must get the same bits whatever tile it falls in, so that no way of dividing the rows
/// and columns among threads changes the result. Nothing outside the operands may be touched.
template <class T>
struct Product {
  /// A is read one element at a time, which is broadcast to all lanes.
  struct Left {
    const T* data = nullptr;
    Index row = 0;    ///< The stride from one row to the next.
    Index depth = 0;  ///< The stride from one term to the next.

    /// If these tables are given, element (i, k) is data[rows[i] + depths[k]]. A convolution thus
    /// reads its windows in place, with no im2col copy.
    const Offset* rows = nullptr;
    const Offset* depths = nullptr;

    /// With tables, this gives each column j an A of its own, which starts at data + j.
    bool by_column = false;
  };

  /// B is read in vectors. It is cut into panels of nr columns, and element (k, j) of panel q is
  /// data[q * panel + k * depth + j].
  struct Right {
    const T* data = nullptr;
    Index depth = 0;
    Index panel = 0;
    const Offset* depths = nullptr;  ///< depths[k] replaces k * depth. A then has no tables.
  };

  /// Memory that the solver will read soon. The micro-kernel may prefetch it as it goes.
  struct Prefetch {
    const T* data = nullptr;
    Index rows = 0;
    Index width = 0;
    Index stride = 0;
    Index repeat = 0;  ///< The data moves by so many elements with each repetition.
  };

  Index rows = 0;
  Index columns = 0;
  Index depth = 0;
  Left a;
  Right b;
  Rows<T> c;
  bool accumulate = false;
  PostOps<T> post_ops;
  Rows<const T> residual;  ///< It may be null, and it may be C itself.
  bool stream = false;     ///< This asks for non-temporal stores, where C's alignment allows them.

  /// The product is repeated `size` times, and each operand moves by its stride in between.
  BatchAxis repeat;
  Prefetch prefetch;
};

/// The argument of a packer, which copies a block of A or B from the caller's array into scratch,
/// and converts it to T. Whatever the source, the terms end up in one run.
template <class T>
struct PackBlock {
  struct Axis {
    Index size = 1;
    Index stride = 0;
  };

  const void* from = nullptr;
  Axis lines{};  ///< These are the rows of A, or the columns of B.

  /// The terms of a sum may span several axes of the source, such as channels and taps. The
  /// outermost comes first.
  Axis terms[4]{};

  T* to = nullptr;

  /// A's rows are put `width` apart. B's columns are cut into panels of `width`, which are put
  /// `panel` apart.
  Index width = 0;
  Index panel = 0;

  CopyAxis repeat{};  ///< Several blocks, such as the groups of a weight, may be packed at once.
};

/// The sizes of a core's caches, in elements.
struct CacheSizes {
  Index l1;
  Index l2;
};

/// The blocks into which a solver should cut its operands, in BLIS's terms.
struct BlockSizes {
  Index kc;       ///< A tile sums at most so many terms before it is stored.
  Index mc;       ///< So many rows of A are packed at once.
  Index b_block;  ///< A packed block of B has so many elements, kc x nc, and stays in L2.
};

/// The part of a micro-kernel's record that does not depend on its C++ type.
struct MicroKernelShape {
  const char* name = nullptr;  ///< It is null in the record for a type that the kernel lacks.
  Index mr = 0;                ///< A whole tile has so many rows,
  Index nr = 0;                ///< and so many columns, which are a multiple of the lanes.
  Index max_mr = 0;            ///< A tile with fewer columns may have up to so many rows.

  /// The cost model assumes that the kernel does so many multiply-adds of vectors in a cycle, and
  /// that a sum can take its next term after `latency` cycles.
  double multiply_adds_per_cycle = 0;
  double latency = 0;

  BlockSizes (*block_sizes)(CacheSizes) = nullptr;
};

/// The record for factors of one type, whose sums are of type T.
template <class T>
struct MicroKernel {
  MicroKernelShape shape;
  void (*multiply)(const Product<T>&) = nullptr;  ///< It covers a product of any size with tiles.
  void (*pack_a)(const PackBlock<T>&) = nullptr;
  void (*pack_b)(const PackBlock<T>&) = nullptr;
};

/// What a file in kernels/micro/ defines.
using MicroKernelFamily = PerType<MicroKernel<float>, MicroKernel<double>>;

}  // namespace faltung
