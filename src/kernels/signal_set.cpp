// The table of the kernels for filters and streams. It is compiled once for each instruction set.
#include "kernels/signals/conversions.hpp"
#include "kernels/signals/narrow.hpp"
#include "kernels/signals/taps.hpp"

namespace faltung::FALTUNG_ISA {

template <class T>
constexpr SignalKernels<T> signal_kernels() {
  SignalKernels<T> set{};
  set.lanes = lanes<T>;
  if constexpr (std::is_floating_point_v<T>) {
    set.tallest_column = tallest_column;
    set.filter_rows = filter_rows<T>;
    set.filter_line = filter_line<T>;
  }
  set.filter_in_order = filter_in_order<T>;
  set.divide = divide<T>;
  set.conversions = conversions<T>;
  return set;
}

extern constexpr SignalSet signal_set = {signal_kernels<float>(), signal_kernels<double>(),
                                         signal_kernels<std::int64_t>(), multiply_narrow};

}  // namespace faltung::FALTUNG_ISA
