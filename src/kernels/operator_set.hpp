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
  softplus,
  softsign,
  mish,
  tanh_gelu,
  add,
  subtract,
  multiply,
  divide,
  power,
  least,
  greatest,
  prelu,
  equal,
  less,
  less_equal,
  multiply_add,  ///< a b + c
  select,        ///< a ? b : c
  clip,          ///< a, between b and c
  elu,           ///< Below 0, b (exp(a c) - 1).
  hard_sigmoid,  ///< a b + c, between 0 and 1
  modulo,        ///< The remainder of a / b with the sign of b. It has no vector kernel.
  remainder,     ///< The remainder of a / b with the sign of a. It has no vector kernel.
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

template <class T>
struct OperatorKernels {
  void (*map)(const Mapping<T>&);
  void (*reduce)(const Reduction<T>&);
  void (*scale_rows)(const RowScaling<T>&);
  void (*resample)(const Resampling<T>&);
};

struct OperatorSet {
  OperatorKernels<float> f32;
  OperatorKernels<double> f64;
};

}  // namespace faltung
