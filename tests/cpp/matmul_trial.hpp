// One matrix product, by every solver, against the definition.
#pragma once

#include "trial.hpp"

namespace faltung::test {

inline Dims stacked(Dims batch, Index rows, Index columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

inline void try_product(const Dims& batch, Index m, Index k, Index n, Random& random, Tally& tally,
                        Location location = {}) {
  const Site site = random_site(random, location);
  const DType dtype = random_dtype(random, location);
  const bool prepared = random.one_in(4);
  Dims batch_of_a = batch;
  Dims batch_of_b = prepared ? Dims{} : batch;
  for (int axis = 0; axis < batch_of_b.size(); ++axis) {
    if (random.one_in(3)) (random.one_in(2) ? batch_of_a : batch_of_b)[axis] = 1;
  }
  const Tensor a(dtype, stacked(batch_of_a, m, k), random_order(random, Order::rows), random, site);
  const Tensor b(dtype, stacked(batch_of_b, k, n),
                 random_order(random, random.one_in(2) ? Order::rows : Order::columns), random,
                 site);
  const Tensor out(dtype, stacked(batch, m, n), random_order(random, Order::rows), random, site);
  const Steps steps(dtype, out.shape(), n, Order::rows, random, site);

  std::vector<double> expected;
  std::vector<double> sums;
  const int row = batch.size();
  for_each_index(out.shape(), [&](const Dims& at) {
    Dims in_a = at;
    Dims in_b = prepared ? Dims{0, at[row + 1]} : at;
    for (int axis = 0; axis < batch_of_a.size(); ++axis) in_a[axis] %= batch_of_a[axis];
    for (int axis = 0; axis < batch_of_b.size(); ++axis) in_b[axis] %= batch_of_b[axis];
    double sum = 0;
    for (Index term = 0; term < k; ++term) {
      in_a[row + 1] = in_b[batch_of_b.size()] = term;
      sum += a[in_a] * b[in_b];
    }
    expected.push_back(steps.finish(sum, at[row + 1], at));
    sums.push_back(std::abs(sum));
  });

  const MatmulParams params = {steps.bias, steps.activation, steps.scale};
  const MatmulArrays arrays = {steps.residual_view(), out.view(), random_blend(random, site)};
  std::optional<Linear> layer;
  if (prepared) {
    const Dims& strides = b.view().strides;
    layer.emplace(View(b.view().data, dtype, {n, k}, {strides[1], strides[0]}, location), params);
  }
  const auto explain = [&] {
    return layer ? layer->explain(a.view(), arrays)
                 : explain_matmul(a.view(), b.view(), params, arrays);
  };
  const auto run = [&] {
    layer ? (*layer)(a.view(), arrays) : matmul(a.view(), b.view(), params, arrays);
  };
  force_everything({explain, run, out, expected, k, sums, {}, arrays.blend}, random, tally);
}

/// `most_work` bounds the terms of all its sums together.
inline void try_random_product(Random& random, Tally& tally, Location location = {},
                               Index most_work = 20'000'000) {
  for (;;) {
    Dims batch;
    while (batch.size() < 3 && random.one_in(3)) batch.push_back(random.size(40));
    const Index m = random.size(8000);
    const Index k = random.one_in(50) ? 0 : random.size(6000);
    const Index n = random.size(5000);
    const Index products = std::accumulate(batch.begin(), batch.end(), Index{1}, std::multiplies());
    if (products * m * n * (k + 60) > most_work) continue;
    return try_product(batch, m, k, n, random, tally, location);
  }
}

}  // namespace faltung::test
