// What a network's operators may ask of the kernels, besides convolutions, products and copies.
// Like kernel_set.hpp, it is plain data.
#pragma once

#include "kernels/kernel_set.hpp"

namespace faltung {

/// Functions of the elements a, b and c. A comparison gives 0 or 1.
enum class Map : std::uint8_t {
  identity,
  abs,
  negate,
  sign,
  floor,
  ceil,
  round,
  sqrt,
  exp,
  log,
  erf,
  expm1,
  log1p,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  asinh,
  acosh,
  atanh,
  softplus,
  softsign,
  mish,
  tanh_gelu,
  cube,
  add,
  subtract,
  multiply,
  divide,
  power,
  least,
  greatest,
  prelu,
  threshold,  ///< a where it is above b, and 0 elsewhere
  equal,
  unequal,
  equal_size,  ///< |a| = b
  less,
  less_equal,
  multiply_add,  ///< a b + c
  select,        ///< a ? b : c
  clip,          ///< a, between b and c
  outside,       ///< a <= b or a >= c
  elu,           ///< Below 0, b (exp(a c) - 1).
  hard_sigmoid,  ///< a b + c, between 0 and 1
  // The rest have no vector kernel.
  modulo,     ///< The remainder of a / b with the sign of b.
  remainder,  ///< The remainder of a / b with the sign of a.
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
};

/// to = activation(function(operands)), for rows x width values. `to` may be an operand.
template <class T>
struct Mapping {
  struct Operand {
    const T* data;
    Index row;   ///< The stride from one row to the next.
    Index step;  ///< The stride along a row is 1, or 0 to broadcast.
  };

  Map function;
  Activation activation;
  Operand operands[3];
  Rows<T> to;
  Index rows;
  Index width;
};

/// Turns each pair (a, b) of a row into (a cos - b sin, b cos + a sin).
template <class T>
struct Rotation {
  Rows<T> to;
  Rows<const T> from;
  Rows<const T> cosines;
  Rows<const T> sines;
  Index rows;
  Index pairs;
  bool interleaved;  ///< A pair is two neighbours, and not one element from each half of the row.
};

/// One run of a function that needs no rounding. Each operand is contiguous.
struct ExactRun {
  void* to;
  const void* operands[3];
  Index count;
};

enum class Fold : std::uint8_t { sum, absolute_sum, square_sum, product, least, greatest };

/// Each output is `scale` times the reduction of `count` elements that lie `step` apart. Either
/// `step` is 1, or both strides of `outputs` are.
template <class T>
struct Reduction {
  Fold fold;
  const T* from;
  T* to;
  CopyAxis outputs;
  Index count;
  Index step;
  T scale;
};

enum class Scaling : std::uint8_t { standard, root_mean_square, softmax, log_softmax };

/// The argument of a kernel that normalises each row by its own statistics. The two kinds of
/// softmax ignore `epsilon`, `gain` and `shift`.
template <class T>
struct RowScaling {
  Scaling kind;
  const T* from;
  T* to;
  CopyAxis rows;
  Index width;
  T epsilon;
  const T* gain;
  const T* shift;
};

/// Resamples along one axis: position p of the result is the weighted sum, or the largest, of the
/// taps starts[p] to starts[p + 1], each of which is a run of `width` values.
template <class T>
struct Resampling {
  const T* from;
  T* to;
  CopyAxis rows;
  Index width;
  const Index* starts;   ///< This points to the entry for the first row's position.
  Index advance;         ///< The position grows by so much from one row to the next.
  const Index* offsets;  ///< Each tap lies so far from the start of its row of `from`.
  const T* weights;      ///< If it is null, the result is the largest tap.
  T outside;             ///< A position without taps gets this value.
};

/// One block of attention's scores, with a row for each key and a column for each query. The kernel
/// turns the scores into weights, and updates the softmax that runs down each column. All of the
/// matrices have rows of `width` elements without gaps, which is a multiple of the lanes.
template <class T>
struct ScoreBlock {
  T* scores;
  Index keys;
  Index width;

  // These change the scores, in this order.
  T cap;          ///< Unless it is 0, a score s becomes cap tanh(s / cap).
  const T* keep;  ///< Unless it is null, a score becomes `fill` where this is 0.
  T fill;
  const T* bias;  ///< Unless it is null, it is added.
  Index lowest;   ///< Key j counts for query i only if j - i is from `lowest` to `highest`.
  Index highest;

  T* largest;  ///< This is each query's largest score so far. The weights are relative to it.
  T* total;    ///< This is the sum of each query's weights so far.
  T* sums;     ///< These are the weighted sums so far, which are scaled as `largest` grows.
  Index sum_rows;
};

template <class T>
struct OperatorKernels {
  void (*map)(const Mapping<T>&);
  void (*rotate)(const Rotation<T>&);
  void (*reduce)(const Reduction<T>&);

  /// Writes the position of each least or greatest element to `found`, in the place of `to`. A NaN
  /// beats all numbers. `last` picks the last of equal ones.
  void (*locate)(const Reduction<T>&, Index* found, bool last);

  /// Writes the running sums down the columns. They are kept in `totals`, one for each column.
  void (*add_up_columns)(Rows<T> to, Rows<const T> from, Index rows, Index columns, double* totals);

  void (*weigh_scores)(const ScoreBlock<T>&);
  void (*scale_rows)(const RowScaling<T>&);
  void (*resample)(const Resampling<T>&);

  /// Resamples along the rows themselves. Each has `width` positions with the taps of the first
  /// entry, each 1 or 2 elements further along the source.
  void (*slide)(const Resampling<T>&, Index step);
};

struct SignalSet;
struct TrainingSet;

struct OperatorSet {
  OperatorKernels<float> f32;
  OperatorKernels<double> f64;

  /// These convert a run to each type of integers, in the order of DType. They saturate, and turn
  /// NaN into 0.
  void (*truncate[8])(const float* from, void* to, Index count);

  /// Takes any type but the halves. A comparison gives bool, and a selection's first operand is
  /// bool.
  void (*map_exactly)(Map, DType, const ExactRun&);

  const TrainingSet* training;
  const SignalSet* signals;
};

}  // namespace faltung
