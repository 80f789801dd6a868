// What the solvers may ask of the kernels. This is plain data: it is compiled for every instruction
// set, so it must not bring code along.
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

/// c = activation(bias + a b + addend), where a is rows x depth and b is depth x columns.
///
/// Each element is summed in the order of depth, whatever tile it falls in. So no way of dividing
/// the rows and columns changes a bit of the result. Nothing outside the operands is touched.
template <class T>
struct Product {
  /// The factor that is read one element at a time.
  struct Left {
    const T* data = nullptr;
    Index row = 0;
    Index depth = 0;
    const Offset* rows = nullptr;  ///< Both tables or neither; they replace the strides.
    const Offset* depths = nullptr;
  };

  /// The factor that is read in vectors. The columns of a panel are contiguous.
  struct Right {
    const T* data = nullptr;
    Index depth = 0;
    Index panel = 0;
    const Offset* depths = nullptr;  ///< Replaces `depth`, if the left factor has no tables.
  };

  Index rows = 0;
  Index columns = 0;
  Index depth = 0;
  Left a;
  Right b;
  const T* bias = nullptr;
  MatrixStrides bias_strides;  ///< {0, 1}, {1, 0} or {0, 0}.
  Rows<const T> addend;        ///< A residual, or c itself with the sums so far. May be null.
  Activation activation;
  Rows<T> c;
  bool stream = false;  ///< Whether c should bypass the caches, where its alignment allows.
  BatchAxis repeat;     ///< Its `residual` moves the addend.

  /// Memory that the next product will read. It is fetched a little at a time during this one.
  const T* upcoming = nullptr;
  Index upcoming_size = 0;
};

/// c += a b^T, where a is rows x depth and b is columns x depth.
template <class T>
struct Dots {
  Index rows = 0;
  Index columns = 0;
  Index depth = 0;
  Rows<const T> a;
  Rows<const T> b;
  Rows<T> c;
};

/// One axis of a strided copy.
struct CopyAxis {
  Index size = 1;
  Index from = 0;
  Index to = 0;
};

/// The most rows in a tile: each takes an address register.
inline constexpr int max_tile_rows = 8;

template <class T>
struct Kernels {
  Index lanes;         ///< Elements in a vector.
  Index panel;         ///< Columns in a whole tile.
  Index accumulators;  ///< Vectors in a whole tile.

  void (*multiply)(const Product<T>&);
  void (*add_dots)(const Dots<T>&);

  /// Both take up to max_rank axes in any order. `maximize` keeps the larger value, or any NaN.
  void (*copy)(const T* from, T* to, const CopyAxis* axes, int rank);
  void (*maximize)(const T* from, T* to, const CopyAxis* axes, int rank);

  /// Returns the number of operations that it did.
  double (*multiply_adds)(Index rounds);
};

struct KernelSet {
  const char* name;
  Kernels<float> f32;
  Kernels<double> f64;
};

}  // namespace faltung
