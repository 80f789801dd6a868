// A packed kernel is the inner loop of a large product, in the order of Goto and BLIS: one panel of
// B stays in L1 while the rows of a strip of A pass by from L2. Unlike a MicroKernel it reads only
// what it has packed itself, and so it may rescale its factors and keep notes on them.
#pragma once

#include "kernels/micro_kernel.hpp"

namespace faltung {

/// What the paired kernel notes about the rows of one tile. micro/balance.hpp explains the fields.
template <class T>
struct TileNotes {
  static constexpr int rows = 4;

  T starts[rows];
  T unscales[rows];
  T margins[rows];
  T squares[rows];  ///< These are the sums of the squares, before scaling.
  T least_margin;
};

/// Returns the number of elements that the notes on so many rows take.
constexpr Index notes_size_for(Index rows) {
  using Notes = TileNotes<float>;
  return (rows + Notes::rows - 1) / Notes::rows * Index{sizeof(Notes) / sizeof(float)};
}

/// Some rows of A, which are packed into a strip. That has room for whole tiles and whole groups of
/// terms.
template <class T>
struct PackRows {
  Rows<const T> from;
  T* strip;
  TileNotes<T>* notes;
  Index rows;
  Index depth;
};

/// Blocks of one matrix, each with a sign, as Strassen's method combines them.
struct SignedOffsets {
  static constexpr int most = 4;

  int count = 0;
  Index offsets[most]{};
  int signs[most]{};
};

/// Memory that a solver will read soon.
struct Upcoming {
  const void* data = nullptr;
  Index runs = 0;
  Index bytes = 0;  ///< A run has so many bytes, and the next starts `stride` bytes further on.
  Index stride = 0;
};

/// The argument of a packed kernel, which multiplies a strip by one panel:
///
///     C = activation(scale * (A B + C if `accumulate`) + bias + residual).
///
/// An element's bits depend on its row of A and on the panel, and on no other row.
template <class T>
struct StripProduct {
  Index rows = 0;
  Index columns = 0;  ///< There are at most nr.
  Index depth = 0;
  const T* strip = nullptr;
  const TileNotes<T>* notes = nullptr;
  const T* panel = nullptr;    ///< It has `header` elements, and then nr for each term.
  const T* earlier = nullptr;  ///< If it is given, A B includes these sums, in whole tiles.
  Rows<T> c;
  bool accumulate = false;
  PostOps<T> post_ops;
  Rows<const T> residual;

  /// If there are any, A B is only added to or subtracted from these blocks of C.
  SignedOffsets blocks;

  Upcoming next;  ///< The kernel prefetches this as it goes.
};

/// The part of a packed kernel's record that does not depend on its C++ type.
struct PackedKernelShape {
  Index mr;
  Index nr;
  Index header;       ///< A panel has so many elements before its terms.
  Index group_terms;  ///< A strip holds its terms in groups of so many.
};

template <class T>
struct PackedKernel {
  PackedKernelShape shape;
  void (*pack_rows)(const PackRows<T>&);

  /// Completes a panel into which the first `columns` columns of each term have been copied.
  void (*finish_panel)(T* panel, Index depth, Index columns);

  void (*multiply)(const StripProduct<T>&);

  /// Returns the nr factors that take a finished panel's columns back to their exact values. It is
  /// null if finish_panel() leaves them as they are.
  const T* (*unscales)(const T* panel) = nullptr;
};

/// How a packed kernel forms its sums: term by term, or with half of the terms in pairs.
enum class Summation : std::uint8_t { plain, paired };

}  // namespace faltung
