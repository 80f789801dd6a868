// The gradient of attention's softmax. As in kernels/attention.hpp, the lanes hold queries.
#pragma once

#include "kernels/simd.hpp"
#include "kernels/training_set.hpp"

namespace faltung::FALTUNG_ISA {

/// For weights p with the gradients g, a score's gradient is p (g - the sum of p g).
template <class T>
[[gnu::flatten]] void softmax_gradient(const WeightBlock<T>& given) {
  using V = Vector<T>;
  const WeightBlock<T> b = given;
  const AllLanes<T> all;
  const Index end = b.keys * b.width;
  for (Index column = 0; column < b.width; column += lanes<T>) {
    const V total = all.load(b.totals + column);
    const V inverse = total == 0 ? V{} : 1 / total;  // A query may have no key at all.
    V mean{};
    for (Index at = column; at < end; at += b.width)
      mean = fma(all.load(b.weights + at), all.load(b.gradients + at), mean);
    mean *= inverse;
    for (Index at = column; at < end; at += b.width) {
      const V weight = all.load(b.weights + at) * inverse;
      all.store(b.weights + at, weight);
      all.store(b.gradients + at, weight * (all.load(b.gradients + at) - mean));
    }
  }
}

}  // namespace faltung::FALTUNG_ISA
