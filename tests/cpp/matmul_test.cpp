// Every solver of matrix products against the definition.
#include "matmul_trial.hpp"

namespace faltung::test {
namespace {

TEST(Matmul, EverySolverMatchesTheDefinition) {
  Tally tally;
  for_each_seed(trials(700),
                [&](Random& random, unsigned /*seed*/) { try_random_product(random, tally); });
  expect_all_ran(tally, {"batch-lanes", "split-k", "strassen"});
}

TEST(Matmul, TinyProductsRunAlongTheBatch) {
  Tally tally;
  for_each_seed(trials(700) / 3 + 20, [&](Random& random, unsigned /*seed*/) {
    Dims batch = {random.size(1500)};
    if (random.one_in(3)) batch.push_back(random.size(5));
    const Dims sides = {random.size(8), random.size(8), random.size(8)};
    try_product(batch, sides[0], sides[1], sides[2], random, tally);
  });
  EXPECT_GT(tally["batch-lanes"], 0);
}

TEST(Matmul, LongSumsAreSplit) {
  Tally tally;
  for_each_seed(trials(700) / 20 + 2, [&](Random& random, unsigned /*seed*/) {
    const Dims batch = random.one_in(3) ? Dims{2} : Dims{};
    const Index m = random.size(12);
    const Index n = random.size(20);
    try_product(batch, m, random.between(16'384, 150'000), n, random, tally);
  });
  EXPECT_GT(tally["split-k"], 0);
}

TEST(Matmul, PackedKernelsShareSlabsOfAnySize) {
  Tally tally;
  for_each_seed(trials(700) / 100 + 1, [&](Random& random, unsigned /*seed*/) {
    const Dims batch = random.one_in(3) ? Dims{2} : Dims{};
    const Index m = random.between(250, 1100);  // These are more than one strip holds.
    const Index n = random.between(17, 150);
    const ScopedOptions scope({.workspace_limit = std::size_t{128} << random.between(10, 15)});
    try_product(batch, m, random.between(257, 600), n, random, tally);
  });
  EXPECT_GT(tally["gemm-packed"], 0);
  EXPECT_GT(tally["gemm-paired"], 0);
}

TEST(Matmul, StrassenTakesAnySizeAndStep) {
  const ScopedOptions scope({.accuracy = Accuracy::fast});
  Tally tally;
  for_each_seed(trials(700) / 20 + 5, [&](Random& random, unsigned /*seed*/) {
    const Index m = random.between(64, 200);
    const Index n = random.between(64, 200);
    try_product({}, m, random.between(64, 400), n, random, tally);
  });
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
