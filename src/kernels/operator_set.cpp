// The table of the kernels for networks' operators. It is compiled once for each instruction set.
#include "kernels/attention.hpp"
#include "kernels/exact_maps.hpp"
#include "kernels/maps.hpp"
#include "kernels/reductions.hpp"
#include "kernels/resampling.hpp"

namespace faltung::FALTUNG_ISA {

template <class T>
constexpr OperatorKernels<T> operator_kernels = {map<T>,        rotate<T>,         reduce<T>,
                                                 locate<T>,     add_up_columns<T>, weigh_scores<T>,
                                                 scale_rows<T>, resample<T>,       slide<T>};

extern const SignalSet signal_set;
extern const TrainingSet training_set;
extern constexpr OperatorSet operator_set = {
    operator_kernels<float>,
    operator_kernels<double>,
    {truncate<std::int8_t>, truncate<std::int16_t>, truncate<std::int32_t>, truncate<std::int64_t>,
     truncate<std::uint8_t>, truncate<std::uint16_t>, truncate<std::uint32_t>,
     truncate<std::uint64_t>},
    map_exactly,
    &training_set,
    &signal_set};

}  // namespace faltung::FALTUNG_ISA
