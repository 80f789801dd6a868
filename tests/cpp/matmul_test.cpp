// Every solver of matrix products against the definition.
#include "trial.hpp"

namespace faltung::test {
namespace {

Dims stacked(Dims batch, Index rows, Index columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

void try_product(const Dims& batch, Index m, Index k, Index n, Random& random, Tally& tally) {
  const DType dtype = random_dtype(random);
  const bool prepared = random.one_in(4);
  Dims batch_of_a = batch;
  Dims batch_of_b = prepared ? Dims{} : batch;
  for (int axis = 0; axis < batch_of_b.size(); ++axis) {
    if (random.one_in(3)) (random.one_in(2) ? batch_of_a : batch_of_b)[axis] = 1;
  }
  const Tensor a(dtype, stacked(batch_of_a, m, k), random_order(random, Order::rows), random);
  const Tensor b(dtype, stacked(batch_of_b, k, n),
                 random_order(random, random.one_in(2) ? Order::rows : Order::columns), random);
  const Tensor out(dtype, stacked(batch, m, n), random_order(random, Order::rows), random);
  const Steps steps(dtype, out.shape(), n, Order::rows, random);

  std::vector<double> expected;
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
  });

  const MatmulParams params = {steps.bias, steps.activation};
  const MatmulArrays arrays = {steps.residual_view(), out.view()};
  std::optional<Linear> layer;
  if (prepared) {
    const Dims& strides = b.view().strides;
    layer.emplace(View(b.view().data, dtype, {n, k}, {strides[1], strides[0]}), params);
  }
  const auto explain = [&] {
    return layer ? layer->explain(a.view(), arrays)
                 : explain_matmul(a.view(), b.view(), params, arrays);
  };
  const auto run = [&] {
    layer ? (*layer)(a.view(), arrays) : matmul(a.view(), b.view(), params, arrays);
  };
  force_everything({explain, run, out, expected, k}, random, tally);
}

TEST(Matmul, EverySolverMatchesTheDefinition) {
  Tally tally;
  for (unsigned seed = 0; seed < trials(700) && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    for (;;) {
      Dims batch;
      while (batch.size() < 3 && random.one_in(3)) batch.push_back(random.size(40));
      const Index m = random.size(8000);
      const Index k = random.one_in(50) ? 0 : random.size(6000);
      const Index n = random.size(5000);
      const Index products =
          std::accumulate(batch.begin(), batch.end(), Index{1}, std::multiplies());
      if (products * m * n * (k + 60) > 20'000'000) continue;
      try_product(batch, m, k, n, random, tally);
      break;
    }
  }
  for (const char* name : {"gemm", "dot", "reference-product"}) EXPECT_GT(tally[name], 0) << name;
}

TEST(Matmul, LongSumsAreSplit) {
  Tally tally;
  for (unsigned seed = 0; seed < trials(700) / 20 + 2 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    const Dims batch = random.one_in(3) ? Dims{2} : Dims{};
    const Index m = random.size(12);
    const Index n = random.size(20);
    try_product(batch, m, random.between(16'384, 150'000), n, random, tally);
  }
  EXPECT_GT(tally["split-k"], 0);
}

TEST(Matmul, StrassenTakesAnySizeAndStep) {
  const ScopedOptions scope({.accuracy = Accuracy::fast});
  Tally tally;
  for (unsigned seed = 0; seed < trials(700) / 20 + 5 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    const Index m = random.between(64, 200);
    const Index n = random.between(64, 200);
    try_product({}, m, random.between(64, 400), n, random, tally);
  }
  EXPECT_GT(tally["strassen"], 0);
}

TEST(Matmul, ResultsLargerThanTheCachesAreStreamed) {
  constexpr Index rows = 110'000;
  constexpr Index columns = 64;
  std::vector<float> a(rows);
  std::vector<float> b(columns);
  std::iota(a.begin(), a.end(), -50'000.0F);
  std::iota(b.begin(), b.end(), -30.0F);
  for (const std::string& isa : info().available_isas) {
    const ScopedOptions scope({.isa = isa});
    const Array c = matmul(View(a.data(), {rows, 1}), View(b.data(), {1, columns}));
    const std::span<float> found = c.values<float>();
    for (Index at = 0; at < rows * columns; ++at) {
      ASSERT_EQ(found[at], a[at / columns] * b[at % columns]) << isa << " at " << at;
    }
    std::fill(found.begin(), found.end(), 0.5F);  // The next result reuses this memory.
  }
}

}  // namespace
}  // namespace faltung::test
