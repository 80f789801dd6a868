// The table of one instruction set's kernels. Like every other source file here but select.cpp, it
// is compiled once for each instruction set.
#include "kernels/checks.hpp"
#include "kernels/copy_loops.hpp"
#include "kernels/depthwise.hpp"
#include "kernels/dots.hpp"
#include "kernels/elementwise.hpp"
#include "kernels/fourier.hpp"
#include "kernels/packing.hpp"
#include "kernels/plane_gradient.hpp"
#include "kernels/planes.hpp"
#include "kernels/post_ops.hpp"
#include "kernels/terms.hpp"
#include "kernels/winograd.hpp"

/// Declares a family that a file in micro/ defines, and gives its address.
#define FALTUNG_MICRO_KERNEL(family)       \
  [] {                                     \
    extern const MicroKernelFamily family; \
    return &(family);                      \
  }()

namespace faltung::FALTUNG_ISA {

/// Each solver bids with every family that has a record for its types, and the cheapest bid wins.
constexpr const MicroKernelFamily* micro_kernels[] = {
    FALTUNG_MICRO_KERNEL(fma_tile),
    nullptr,
};

extern const PackedKernel<float> plain_f32, paired_f32;
extern const PackedKernel<double> plain_f64, paired_f64;

template <class T>
constexpr const PackedKernel<T>* of_type(const PackedKernel<float>* f32,
                                         const PackedKernel<double>* f64) {
  if constexpr (std::is_same_v<T, float>) {
    return f32;
  } else {
    return f64;
  }
}

/// Runs multiply-adds on as many independent accumulators as a tile has, with nothing to load.
/// Returns the number of operations.
template <class T>
double multiply_adds(Index rounds) {
  constexpr int count = vector_registers * 3 / 4;
  volatile T opaque = 0.5;
  const Vector<T> factor = splat<T>(opaque);
  Vector<T> sums[count];
  FALTUNG_UNROLL for (Vector<T>& sum : sums) sum = splat<T>(opaque);
  for (Index round = 0; round < rounds; ++round) {
    FALTUNG_UNROLL for (Vector<T>& sum : sums) sum = fma(sum, factor, factor);
  }
  Vector<T> total{};
  FALTUNG_UNROLL for (const Vector<T>& sum : sums) total += sum;
  for (int lane = 0; lane < lanes<T>; ++lane) opaque = total[lane];
  return 2.0 * count * lanes<T> * static_cast<double>(rounds);
}

template <class Stored, class T = SumType<Stored>>
constexpr CheckKernels<T> checks = {.add_terms = add_terms<Stored>,
                                    .are_integers = are_integers<Stored>,
                                    .round = round_all<T>,
                                    .make_absolute = make_absolute<T>,
                                    .max_and_sum = max_and_sum<T>,
                                    .add_shifted = add_shifted<T>,
                                    .energies = energies<T>,
                                    .row_norms = row_norms<T>,
                                    .measure_filters = measure_filters<T>,
                                    .max_with_squares = max_with_squares<T>,
                                    .check_tile = check_tile<T>,
                                    .check_row = check_row<T>,
                                    .clear_zero_windows = clear_zero_windows<T>,
                                    .sum_vectors = sum_vectors<T>,
                                    .find_deficits = find_deficits<T>,
                                    .add_where_deficient = add_where_deficient<T>};

template <class Stored, class T = SumType<Stored>>
constexpr Kernels<T> kernels = {
    .lanes = lanes<T>,
    .packed = {of_type<T>(&plain_f32, &plain_f64), of_type<T>(&paired_f32, &paired_f64)},
    .add_dots = add_dots<Stored>,
    .depthwise = depthwise<Stored, false>,
    .filter_planes = filter_planes<Stored>,
    .planes_gradient = planes_gradient<Stored>,
    .depthwise_gradient = depthwise<Stored, true>,
    .apply_post_ops = apply_post_ops<T>,
    .end_streaming = end_streaming,
    .copies = &copies,
    .copy = copy<T, T, Assign>,
    .add = copy<T, T, Add>,
    .pool_pairs = pool_pairs<T>,
    .transforms = {.to_points = to_points<T>,
                   .from_points = output_transform<T, false>,
                   .outputs_to_points = output_transform<T, true>,
                   .plane_to_points = transform_plane<T, 1>,
                   .plane_from_points = plane_from_points<T>,
                   .filters_to_points = filters_to_points<T>,
                   .finish = finish<T>,
                   .forward = fourier<T, true>,
                   .backward = fourier<T, false>,
                   .multiply_complex = multiply_complex<T>,
                   .combine = combine<T>},
    .checks = &checks<Stored>,
    .multiply_adds = multiply_adds<T>};

extern const CellSet cell_set;  // NOLINT(readability-redundant-declaration): in a unity build.
extern const OperatorSet operator_set;
extern constexpr KernelSet kernel_set = {
    FALTUNG_ISA_NAME,
    {kernels<float>, kernels<double>, kernels<Float16>, kernels<BFloat16>},
    micro_kernels,
    &operator_set,
    &cell_set};

}  // namespace faltung::FALTUNG_ISA
