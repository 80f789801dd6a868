// The table of the kernels for training steps. It is compiled once for each instruction set.
#include "kernels/stored.hpp"
#include "kernels/training/masks.hpp"
#include "kernels/training/pools.hpp"
#include "kernels/training/softmax.hpp"
#include "kernels/training/statistics.hpp"

namespace faltung::FALTUNG_ISA {

template <class Half>
[[gnu::flatten]] void round_run(float* run, Index count) {
  for_each_vector<float>(count, [&](Index at, auto part) {
    part.store(run + at, widen(Half{}, narrow(Half{}, part.load(run + at))));
  });
}

inline void round_to(DType type, float* run, Index count) {
  type == DType::float16 ? round_run<Float16>(run, count) : round_run<BFloat16>(run, count);
}

template <class T>
constexpr TrainingKernels<T> training_kernels = {.accumulate = accumulate<T>,
                                                 .accumulate_moments = accumulate_moments<T>,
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
                                             round_to, draw_mask};

}  // namespace faltung::FALTUNG_ISA
