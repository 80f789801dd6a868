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
    bool by_column = false;  ///< With tables: each column reads its own, neighbouring, element.
  };

  /// The factor that is read in vectors. The columns of a panel are contiguous.
  struct Right {
    const T* data = nullptr;
    Index depth = 0;
    Index panel = 0;
    const Offset* depths = nullptr;  ///< Replaces `depth`, if the left factor has no tables.
  };

  /// Memory that will be read soon. It is fetched a little at a time during this product.
  struct Upcoming {
    const T* data = nullptr;
    Index rows = 0;
    Index width = 0;
    Index stride = 0;
    Index repeat = 0;  ///< How far it moves with each repetition.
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
  Upcoming upcoming;
};

/// c += a b^T, where a is rows x depth and b is columns x depth.
template <class T>
struct Dots {
  Index rows = 0;
  Index columns = 0;
  Index depth = 0;
  Rows<const void> a;  ///< Both are of the stored type.
  Rows<const void> b;
  Rows<T> c;
  const Offset* b_rows = nullptr;  ///< Replaces b's stride.

  /// Each row is so many runs of `depth`, which lie so far apart in a and in b.
  struct {
    Index count = 1;
    Index a = 0;
    Index b = 0;
  } lines{};
};

/// Neighbouring taps of one row of a depthwise kernel.
struct TapRun {
  static constexpr int most_taps = 5;

  Index input;   ///< From a tile's origin to the first input that they meet,
  Index weight;  ///< and to their weights.
  int count;
  unsigned inside;  ///< For an edge: a bit for each of the tile's inputs that is not padding.
};

/// Evenly spaced outputs in a row of a depthwise convolution, for a run of channels. Output o meets
/// tap t of a run at its input o * stride + t. The arrays without a type have the stored one.
template <class T>
struct DepthwiseRun {
  static constexpr int most_outputs = 8;

  Index outputs = 0;
  Index channels = 0;
  int stride = 1;     ///< 1 or 2.
  bool edge = false;  ///< Whether there are fewer outputs than most, or some inputs are padding.
  const TapRun* taps = nullptr;
  Index tap_runs = 0;
  const void* input = nullptr;
  Index input_step = 0;
  const T* weights = nullptr;
  Index weight_step = 0;
  const T* bias = nullptr;
  Index bias_step = 0;
  const void* residual = nullptr;
  Index residual_step = 0;
  Activation activation;
  void* output = nullptr;
  Index output_step = 0;
  bool stream = false;  ///< Needs aligned vectors, and a call of end_streaming afterwards.
};

/// One axis of a strided copy.
struct CopyAxis {
  Index size = 1;
  Index from = 0;
  Index to = 0;
};

/// Lines of vectors, each of which a small matrix turns into another line. The line's elements lie
/// `along` apart, and there is one for each position of `across` and each of `width` neighbours.
template <class T>
struct Lines {
  const T* from;
  T* to;
  CopyAxis along;  ///< Its size is the matrix's business.
  CopyAxis across;
  Index width;  ///< A multiple of the lanes.
};

/// to = activation(from + bias + to if `adds`), for planes x rows x width values. A sum that is not
/// finite becomes NaN.
template <class T>
struct Finish {
  const T* from;
  T* to;
  CopyAxis planes;
  CopyAxis rows;
  Index width;
  const T* bias;    ///< May be null.
  Index bias_step;  ///< Along the width: 1 or 0.
  bool adds;
  Activation activation;
  bool stream = false;  ///< As in DepthwiseRun.
};

/// Complex numbers, with the real and the imaginary parts in arrays of their own.
template <class T>
struct Split {
  T* re;
  T* im;
};

/// Fourier transforms in place, down the columns of a matrix whose height is a power of two and
/// whose width is a multiple of the lanes.
template <class T>
struct Columns {
  Split<T> data;
  Index height;
  Index stride;
  Index width;
  Split<const T> roots;  ///< exp(-2 pi i j / height) for j below height / 2.
};

/// to = the sum of weights[i] * terms[i], for rows x width values. `to` may be one of the terms.
template <class T>
struct Combination {
  static constexpr int most_terms = 4;

  int count = 0;
  Rows<const T> terms[most_terms];
  T weights[most_terms]{};
  Rows<T> to;
  Index rows = 0;
  Index width = 0;
};

/// The most points in one axis of a Winograd tile. Their number is even, and at least 4.
inline constexpr int most_points = 8;

/// For the algorithms that save multiplications.
template <class T>
struct TransformKernels {
  /// Winograd's B^T, and the A^T that gives `outputs` values; see winograd_matrices.hpp.
  void (*to_points)(const Lines<T>&, int points);
  void (*from_points)(const Lines<T>&, int points, int outputs);

  /// A, for the gradient of those outputs.
  void (*outputs_to_points)(const Lines<T>&, int points, int outputs);

  /// Returns whether all sums were finite.
  bool (*finish)(const Finish<T>&);

  /// `forward` leaves the frequencies in bit-reversed order, and `backward` takes them so. Neither
  /// scales.
  void (*forward)(const Columns<T>&);
  void (*backward)(const Columns<T>&);

  /// to = a * b, or to += a * b. The count is a multiple of the lanes.
  void (*multiply_complex)(Split<const T> a, Split<const T> b, Split<T> to, Index count, bool adds);

  void (*combine)(const Combination<T>&);
};

template <class T>
struct CheckKernels;

/// The most rows in a tile: each takes an address register.
inline constexpr int max_tile_rows = 8;

/// Takes up to max_rank axes in any order.
using Copy = void (*)(const void* from, void* to, const CopyAxis* axes, int rank);

/// For operands of one stored type, whose working type is T.
template <class T>
struct Kernels {
  Index lanes;         ///< Elements in a vector.
  Index panel;         ///< Columns in a whole tile.
  Index accumulators;  ///< Vectors in a whole tile.
  Index stored_bytes;

  void (*multiply)(const Product<T>&);
  void (*add_dots)(const Dots<T>&);
  void (*depthwise)(const DepthwiseRun<T>&);

  /// Adds to the sums at `output`, which lie as the weights do, in whole vectors. `residual` is
  /// the gradient of the outputs.
  void (*depthwise_gradient)(const DepthwiseRun<T>&);

  void (*end_streaming)();

  Copy read;   ///< From the stored type to T,
  Copy write;  ///< back,
  Copy move;   ///< from stored to stored,
  Copy copy;   ///< and from T to T.

  /// As `copy` and `move`, but they add.
  Copy add;
  Copy move_adding;

  /// As `write` and `move`, but they keep the larger value, or any NaN.
  Copy write_larger;
  Copy move_larger;

  TransformKernels<T> transforms;
  const CheckKernels<T>* checks;

  /// Returns the number of operations that it did.
  double (*multiply_adds)(Index rounds);
};

struct OperatorSet;

struct KernelSet {
  const char* name;
  Kernels<float> f32;
  Kernels<double> f64;
  Kernels<float> f16;
  Kernels<float> bf16;
  const OperatorSet* operators;
};

}  // namespace faltung
