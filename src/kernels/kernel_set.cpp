// Compiled once for each instruction set.
#include "kernels/copy.hpp"
#include "kernels/dots.hpp"
#include "kernels/multiply.hpp"

namespace faltung::FALTUNG_ISA {

template <class T>
constexpr Kernels<T> kernels = {.lanes = lanes<T>,
                                .panel = panel<T>,
                                .accumulators = accumulators,
                                .multiply = multiply<T>,
                                .add_dots = add_dots<T>,
                                .copy = copy<T, Assign>,
                                .maximize = copy<T, KeepLarger>,
                                .multiply_adds = multiply_adds<T>};

extern const KernelSet kernel_set;
constexpr KernelSet kernel_set = {FALTUNG_ISA_NAME, kernels<float>, kernels<double>};

}  // namespace faltung::FALTUNG_ISA
