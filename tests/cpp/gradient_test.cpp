// Every solver of a gradient against the definition.
#include "gradient_trial.hpp"

namespace faltung::test {
namespace {

Tally try_random(Of which, unsigned count) {
  Tally tally;
  for_each_seed(count, [&](Random& random, unsigned seed) {
    const Geometry g = random_geometry(random, kind_of_seed(seed));
    if (g.input[1] > 0) try_gradient(g, which, random, tally);
  });
  return tally;
}

TEST(Gradient, EverySolverOfTheWeightsMatchesTheDefinition) {
  expect_all_ran(try_random(Of::weight, trials(600)), {"swapped", "depthwise-planes"});
}

TEST(Gradient, FiltersOfSinglePlanesMatchTheDefinition) {
  Tally tally;
  for_each_seed(trials(600) / 3 + 20, [&](Random& random, unsigned /*seed*/) {
    try_gradient(random_planes(random, false, 8), Of::weight, random, tally);
  });
  EXPECT_GT(tally["depthwise-planes"], 0);
}

TEST(Gradient, EverySolverOfTheInputsMatchesTheDefinition) {
  Tally tally = try_random(Of::input, trials(600) / 2);
  for (const char* name : {"depthwise", "winograd", "transposed-phases"})
    EXPECT_GT(tally[name], 0) << name;
}

TEST(Gradient, ManyChannelsAreCutIntoBlocks) {
  Tally tally;
  for_each_seed(3, [&](Random& random, unsigned /*seed*/) {
    try_gradient({{2, 150, 6, 7}, {270, 150, 3, 3}, {2, 270, 4, 5}, {}}, Of::weight, random, tally);
  });
  EXPECT_GT(tally["winograd"], 0);
}

TEST(Gradient, ALargeKernelChangesPlacesWithGradOutput) {
  Tally tally;
  Random random(1);
  try_gradient({{2, 2, 20, 19}, {3, 2, 9, 8}, {2, 3, 12, 12}, {}}, Of::weight, random, tally);
  EXPECT_GT(tally["swapped"], 0);
}

TEST(Gradient, OneImageIsSharedAmongThreads) {
  const ScopedOptions scope({.threads = 4});
  const View x(static_cast<const float*>(nullptr), {1, 8, 200, 200});
  for (const Candidate& candidate :
       explain_conv_grad_weight(x, x, {8, 8, 3, 3}, {.padding = 1}).candidates) {
    if (candidate.refused) continue;
    const ScopedOptions forced({.algorithm = candidate.algorithm});
    EXPECT_GT(explain_conv_grad_weight(x, x, {8, 8, 3, 3}, {.padding = 1}).threads, 1)
        << candidate.algorithm;
  }
}

TEST(Gradient, ANaNReachesOnlyTheTapsThatMeetIt) {
  Random random(2);
  const Tensor x(DType::float32, {1, 20, 12, 12}, Order::channels_last, random);
  const Tensor dy(DType::float32, {1, 24, 10, 10}, Order::channels_last, random);
  x.set({0, 3, 0, 0}, std::numeric_limits<double>::quiet_NaN());
  for (const char* algorithm : {"winograd", "direct-channels", "direct-pixels"}) {
    const ScopedOptions forced({.algorithm = algorithm});
    const Array dw = conv_grad_weight(dy.view(), x.view(), {24, 20, 3, 3});
    EXPECT_EQ(std::ranges::count_if(dw.values<float>(), [](float v) { return std::isnan(v); }), 24)
        << algorithm;
  }
}

TEST(Gradient, OfTheBiasIsAddedToOut) {
  for (const Order order : {Order::rows, Order::channels_last, Order::scrambled}) {
    Random random(3);
    const Tensor dy(DType::float64, {3, 37, 9, 50}, order, random);
    const Tensor db(DType::float64, {37}, Order::rows, random);
    std::vector<double> expected = db.values();
    for_each_index(dy.shape(), [&](const Dims& at) { expected[at[1]] += dy[at]; });
    conv_grad_bias(dy.view(), 1, {.out = db.view(), .accumulate = true});
    for (Index at = 0; at < 37; ++at) EXPECT_NEAR(db[{at}], expected[at], 1e-11);
  }
}

}  // namespace
}  // namespace faltung::test
