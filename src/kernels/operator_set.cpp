// The table of the kernels for networks' operators. It is compiled once for each instruction set.
#include "kernels/attention.hpp"
#include "kernels/maps.hpp"
#include "kernels/reductions.hpp"
#include "kernels/resampling.hpp"

namespace faltung::FALTUNG_ISA {

template <class T>
constexpr OperatorKernels<T> operator_kernels = {
    map<T>, reduce<T>, locate<T>, weigh_scores<T>, scale_rows<T>, resample<T>, slide<T>};

extern constexpr OperatorSet operator_set = {operator_kernels<float>, operator_kernels<double>};

}  // namespace faltung::FALTUNG_ISA
