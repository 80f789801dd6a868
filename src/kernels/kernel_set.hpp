// The table of kernels for one instruction set, and the arguments of all but the micro-kernels.
#pragma once

#include "kernels/micro_kernel.hpp"
#include "kernels/packed_kernel.hpp"
#include "kernels/plane_run.hpp"

namespace faltung {

/// C += A B^T, where A is rows x depth and B is columns x depth.
template <class T>
struct Dots {
  Index rows = 0;
  Index columns = 0;
  Index depth = 0;
  Rows<const void> a;  ///< A and B have the type of the caller's arrays.
  Rows<const void> b;
  Rows<T> c;
  const Offset* b_rows = nullptr;  ///< If it is given, row j of B starts at b_rows[j].

  /// A row may consist of `count` runs of `depth` elements, which lie so far apart in A and in B.
  struct {
    Index count = 1;
    Index a = 0;
    Index b = 0;
  } lines{};
};

/// Neighbouring taps in one row of a depthwise filter.
struct TapRun {
  static constexpr int most_taps = 5;

  Index input;   ///< The offset from a tile's origin to the first input that these taps meet.
  Index weight;  ///< The offset of the first tap's weights.
  int count;
  unsigned inside;  ///< At an edge, bit i is set if the tile's input i is not padding.
};

/// One tile of a depthwise convolution: evenly spaced outputs in a row, for a run of channels.
/// Output o meets tap t of a TapRun at input o * stride + t. The untyped pointers lead into the
/// caller's arrays, and each `_step` is the stride from one pixel or tap to the next.
template <class T>
struct DepthwiseRun {
  static constexpr int most_outputs = 8;

  Index outputs = 0;
  Index channels = 0;
  int stride = 1;     ///< It is 1 or 2.
  bool edge = false;  ///< The tile has fewer than most_outputs, or some of its inputs are padding.
  const TapRun* taps = nullptr;
  Index tap_runs = 0;
  const void* input = nullptr;
  Index input_step = 0;
  const T* weights = nullptr;
  Index weight_step = 0;
  PostOps<T> post_ops{};  ///< Its columns are the channels.
  const void* residual = nullptr;
  Index residual_step = 0;
  const Blend* blend = nullptr;  ///< If it is null, the output is only written.
  void* output = nullptr;
  Index output_step = 0;

  /// This asks for non-temporal stores. They need aligned vectors, and end_streaming afterwards.
  bool stream = false;
};

/// The argument of a transform along one axis, in which a small matrix turns each line of vectors
/// into another line. There is a line for each position of `across` and each of `width` channels.
template <class T>
struct Lines {
  const T* from;
  T* to;
  CopyAxis along;  ///< Only its strides count, since the matrix gives the length of a line.
  CopyAxis across;
  Index width;  ///< It is a multiple of the lanes.
};

/// The argument of a transform along two axes in one pass, for each of `width` channels. The sizes
/// of the axes are their numbers of points.
template <class T>
struct TilePlane {
  /// The way back to the outputs exists for square filters with sides from 3 to this.
  static constexpr int most_taps = 5;

  const T* from;
  T* to;
  CopyAxis rows;
  CopyAxis columns;
  Index width;  ///< It is a multiple of the lanes.
};

/// The argument of the transform of some filters to one row of their points, G w. A filter has
/// `tap_rows` rows of taps, which lie one after the other, each a vector of filters.
template <class T>
struct FilterRow {
  const T* filters;
  Index vectors;
  const T* row_factors;  ///< This row of the outer axis's G combines the rows of taps into one.
  int tap_rows;
  Rows<T> points;  ///< Each point of the inner axis gets one run of the vectors.
};

/// The last pass of a transform, over planes x rows x width sums:
/// to = activation(scale * from + bias + to if `adds`). A sum that is not finite becomes NaN.
template <class T>
struct Finish {
  const T* from;
  T* to;
  CopyAxis planes;
  CopyAxis rows;
  Index width;
  PostOps<T> post_ops;  ///< The scale and the bias may vary only along the width.
  bool adds = false;
  bool stream = false;  ///< This asks for non-temporal stores, as in DepthwiseRun.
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
  Split<const T> roots;  ///< Root j is exp(-2 pi i j / height), for j below height / 2.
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

/// One axis of a Winograd tile has at most so many points. Their number is even, and at least 4.
inline constexpr int most_points = 8;

/// The kernels of the algorithms that save multiplications: Winograd's, the FFT and Strassen's.
template <class T>
struct TransformKernels {
  /// These apply Winograd's B^T, his A^T, which gives `outputs` values, and for a gradient A. The
  /// matrices are those of winograd_matrices.hpp.
  void (*to_points)(const Lines<T>&, int points);
  void (*from_points)(const Lines<T>&, int points, int outputs);
  void (*outputs_to_points)(const Lines<T>&, int points, int outputs);

  /// These apply B^T and A^T along two axes, and give the same bits as two passes.
  void (*plane_to_points)(const TilePlane<T>&);
  void (*plane_from_points)(const TilePlane<T>&, int taps);

  void (*filters_to_points)(const FilterRow<T>&, int points, int outputs);

  /// Returns whether all sums were finite.
  bool (*finish)(const Finish<T>&);

  /// `forward` leaves the frequencies in bit-reversed order, and `backward` takes them so. Neither
  /// scales.
  void (*forward)(const Columns<T>&);
  void (*backward)(const Columns<T>&);

  /// Computes to = a * b, or to += a * b. The count is a multiple of the lanes.
  void (*multiply_complex)(Split<const T> a, Split<const T> b, Split<T> to, Index count, bool adds);

  void (*combine)(const Combination<T>&);
};

template <class T>
struct CheckKernels;

/// A strided copy. It takes up to max_rank axes, in any order.
using Copy = void (*)(const void* from, void* to, const CopyAxis* axes, int rank);

/// The copies for arrays of one type. A `read` converts from that type to the type of its sums, a
/// `write` converts back, and a `move` keeps the type.
struct Copies {
  Copy read;
  Copy write;
  Copy move;

  /// These add to the destination.
  Copy read_adding;
  Copy move_adding;

  /// These keep the larger value, or any NaN.
  Copy write_larger;
  Copy move_larger;

  /// Writes alpha * from + beta * to. It does not read `to` if beta is 0.
  void (*write_blended)(const void* from, void* to, const CopyAxis* axes, int rank, Blend blend);
};

/// The kernels for inputs and weights of one type, whose sums are of type T.
template <class T>
struct Kernels {
  Index lanes;  ///< A vector holds so many elements of type T.

  const PackedKernel<T>* packed[2];  ///< These are in the order of the enumeration Summation.

  void (*add_dots)(const Dots<T>&);
  void (*depthwise)(const DepthwiseRun<T>&);

  void (*filter_planes)(const PlaneRun<T>&);

  /// Adds to `sums`, which has a vector for each tap of each filter. The field `output` holds the
  /// gradient of the outputs, and is only read.
  void (*planes_gradient)(const PlaneRun<T>&, T* sums);

  /// Adds to the sums at `output`, which lie as the weights do, in whole vectors. The field
  /// `residual` holds the gradient of the outputs.
  void (*depthwise_gradient)(const DepthwiseRun<T>&);

  /// Applies post-ops in place, to sums that no micro-kernel had in its registers.
  void (*apply_post_ops)(const PostOps<T>&, Rows<T> sums, Index rows, Index columns);

  /// Orders the non-temporal stores so far before all later ones.
  void (*end_streaming)();

  const PerType<Copies>* copies;
  Copy copy;  ///< This copies from T to T.
  Copy add;   ///< This adds a T to a T.

  /// Pools rows with windows of two neighbours, of which a row has `width`. If `keeps` is set, the
  /// destination's value takes part too.
  void (*pool_pairs)(const T* from, T* to, CopyAxis rows, Index width, bool keeps);

  TransformKernels<T> transforms;
  const CheckKernels<T>* checks;

  /// Does nothing but multiply-adds, to measure the peak. Returns the number of operations.
  double (*multiply_adds)(Index rounds);
};

struct CellSet;
struct OperatorSet;

/// All kernels that were compiled for one instruction set.
struct KernelSet {
  const char* name;
  PerType<Kernels<float>, Kernels<double>> kernels;

  /// The list ends with a null. The first family has a record for every type.
  const MicroKernelFamily* const* micro_kernels;

  const OperatorSet* operators;
  const CellSet* cells;
};

}  // namespace faltung
