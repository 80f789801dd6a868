// What a training step may ask of the kernels, besides convolutions, products, copies and maps.
// Like kernel_set.hpp, it is plain data.
#pragma once

#include "kernels/operator_set.hpp"

namespace faltung {

/// One step of a fused loop. It works on the accumulator v, and on the slots p and q.
struct StripStep {
  enum class Kind : std::uint8_t {
    load,
    store,
    add,
    subtract,
    subtract_from,  ///< p - v
    multiply,
    divide,
    multiply_add,  ///< v p + q
    add_product,   ///< v + p q
    less,
    less_equal,
    greater,
    greater_equal,
    outside,     ///< v <= p or v >= q
    select,      ///< v ? p : q
    keep_if,     ///< p ? v : q
    replace_if,  ///< p ? q : v
    relu,
    relu6,
    round_to_float16,
    round_to_bfloat16,
    add_to_sums,
    add_to_moments,  ///< By Welford's method; p has the means, and q the squared distances.
    call_map,        ///< Writes a function of three slots to a fourth, and loads that.
  };

  Kind kind;
  int slots[4];
  Map function = Map::identity;
  Activation activation{};
};

/// No strip is longer than this.
inline constexpr Index strip_bytes = 1024;

/// Some steps, for a run of elements.
template <class T>
struct StripRun {
  struct Slot {
    T* data;

    /// Element i of the run is data[i & moves]. So this is -1 for a slot with the whole run. Sums
    /// may wrap around after `strip_bytes`, and with 0 a slot has only the present strip.
    Index moves;
  };

  const StripStep* steps;
  const StripStep* end;
  const Slot* slots;
  Index count;

  /// The hardware's prefetchers fall behind a loop that reads in bursts. So each step prefetches so
  /// many quarters of a strip, from one of these runs after the other.
  const T* const* streams;
  int stream_count;
  int quarters_each;

  Index round;  ///< So many runs have been added to the moments before.
  void (*map)(const Mapping<T>&);
};

/// The running statistics of some sets of numbers. Each array has an entry for each set.
struct Moments {
  double* counts;
  double* means;
  double* squares;  ///< These are the sums of the squared distances from the mean.
};

/// One tap of a max-pool, for rows x width windows.
template <class T>
struct PoolTap {
  T* pixels;        ///< This is the pixel that the tap meets in the first window.
  Index pixel_row;  ///< The stride from one row of windows to the next.
  Index step;       ///< The stride from one window of a row to the next.
  T* values;        ///< Each window's largest value so far, or its gradient.
  T* winners;       ///< The number of the tap that met each window's largest value, or -1.
  Index row;        ///< The stride between the rows of `values`, and of `winners`.
  Index rows;
  Index width;
  T number;
};

/// A block of attention's weights before they are normalised, and of their gradients, with a row
/// for each key and a column for each query. The width is a multiple of the lanes.
template <class T>
struct WeightBlock {
  T* weights;
  T* gradients;
  const T* totals;  ///< The sum of each column of the weights.
  Index keys;
  Index width;
};

/// A truth is 1 or 0 in a run of T. In a mask it is one bit, the first being the lowest of its
/// byte.
template <class T>
struct TrainingKernels {
  void (*run_strips)(const StripRun<T>&);

  /// Adds sum i to totals[i * step].
  void (*fold_sums)(const T* sums, Index count, double* totals, Index step);

  /// Merges set i, which has `size` numbers, into set i * step of `to`. Those must be of one size.
  void (*fold_moments)(const T* means, const T* squares, Index count, double size, Moments to,
                       Index step);

  /// These convert between a run and bytes that lie `step` apart.
  void (*read_bytes)(const std::uint8_t* from, Index step, T* to, Index count);
  void (*write_bytes)(const T* from, std::uint8_t* to, Index step, Index count);

  /// These convert between a run and the bits of a mask from `first` on. A read may touch four
  /// bytes past those, and other threads may write the neighbouring bits meanwhile.
  void (*read_bits)(const std::uint8_t* mask, Index first, T* to, Index count);
  void (*write_bits)(const T* from, std::uint8_t* mask, Index first, Index count);

  /// The tap wins a window if it is the first, is larger than the value so far, or is NaN.
  void (*pool_tap)(const PoolTap<T>&);

  /// Adds the gradient of each window that the tap has won to the tap's pixel.
  void (*unpool_tap)(const PoolTap<T>&);

  /// Normalises the weights, and turns their gradients into those of the scores.
  void (*softmax_gradient)(const WeightBlock<T>&);
};

struct TrainingSet {
  TrainingKernels<float> f32;
  TrainingKernels<double> f64;

  /// Draws the words of a mask from `first` on. Each bit is 0 with the chance `threshold` / 2^64,
  /// and depends only on that, the seed and its position.
  void (*draw_mask)(std::uint64_t seed, std::uint64_t threshold, std::uint32_t* mask, Index first,
                    Index count);
};

}  // namespace faltung
