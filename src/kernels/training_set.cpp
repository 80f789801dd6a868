// The table of the kernels for training steps. It is compiled once for each instruction set.
#include "kernels/training/masks.hpp"
#include "kernels/training/pools.hpp"
#include "kernels/training/softmax.hpp"
#include "kernels/training/statistics.hpp"
#include "kernels/training/strips.hpp"

namespace faltung::FALTUNG_ISA {

template <class T>
constexpr TrainingKernels<T> training_kernels = {.run_strips = run_strips<T>,
                                                 .fold_sums = fold_sums<T>,
                                                 .fold_moments = fold_moments<T>,
                                                 .read_bytes = read_bytes<T>,
                                                 .write_bytes = write_bytes<T>,
                                                 .read_bits = read_bits<T>,
                                                 .write_bits = write_bits<T>,
                                                 .pool_tap = pool_tap<T>,
                                                 .unpool_tap = unpool_tap<T>,
                                                 .softmax_gradient = softmax_gradient<T>};

extern constexpr TrainingSet training_set = {training_kernels<float>, training_kernels<double>,
                                             draw_mask};

}  // namespace faltung::FALTUNG_ISA
