// Compiled once for each instruction set.
#include "kernels/checks.hpp"
#include "kernels/copy.hpp"
#include "kernels/depthwise.hpp"
#include "kernels/dots.hpp"
#include "kernels/elementwise.hpp"
#include "kernels/fourier.hpp"
#include "kernels/multiply.hpp"
#include "kernels/terms.hpp"
#include "kernels/winograd.hpp"

namespace faltung::FALTUNG_ISA {

template <class Stored, class T = Working<Stored>>
constexpr CheckKernels<T> checks = {.add_terms = add_terms<Stored>,
                                    .are_integers = are_integers<Stored>,
                                    .round = round_all<T>,
                                    .make_absolute = make_absolute<T>,
                                    .magnitudes = magnitudes<T>,
                                    .add_shifted = add_shifted<T>,
                                    .energies = energies<T>,
                                    .row_norms = row_norms<T>,
                                    .survey_filters = survey_filters<T>,
                                    .raise_to_squares = raise_to_squares<T>,
                                    .check_tile = check_tile<T>,
                                    .check_row = check_row<T>,
                                    .clear_dark = clear_dark<T>,
                                    .sum_vectors = sum_vectors<T>,
                                    .find_lacks = find_lacks<T>,
                                    .add_where_lacking = add_where_lacking<T>};

template <class Stored, class T = Working<Stored>>
constexpr Kernels<T> kernels = {.lanes = lanes<T>,
                                .panel = panel<T>,
                                .accumulators = accumulators,
                                .stored_bytes = sizeof(Stored),
                                .multiply = multiply<T>,
                                .add_dots = add_dots<Stored>,
                                .depthwise = depthwise<Stored, false>,
                                .depthwise_gradient = depthwise<Stored, true>,
                                .end_streaming = end_streaming,
                                .read = copy<Stored, T, Assign>,
                                .write = copy<T, Stored, Assign>,
                                .move = copy<Stored, Stored, Assign>,
                                .copy = copy<T, T, Assign>,
                                .add = copy<T, T, Add>,
                                .move_adding = copy<Stored, Stored, Add>,
                                .write_larger = copy<T, Stored, KeepLarger>,
                                .move_larger = copy<Stored, Stored, KeepLarger>,
                                .transforms = {.to_points = to_points<T>,
                                               .from_points = between<T, false>,
                                               .outputs_to_points = between<T, true>,
                                               .finish = finish<T>,
                                               .forward = fourier<T, true>,
                                               .backward = fourier<T, false>,
                                               .multiply_complex = multiply_complex<T>,
                                               .combine = combine<T>},
                                .checks = &checks<Stored>,
                                .multiply_adds = multiply_adds<T>};

extern const OperatorSet operator_set;
extern const KernelSet kernel_set;
constexpr KernelSet kernel_set = {FALTUNG_ISA_NAME, kernels<float>,    kernels<double>,
                                  kernels<Float16>, kernels<BFloat16>, &operator_set};

}  // namespace faltung::FALTUNG_ISA
