// Every convolution solver against the definition.
#include "conv_trial.hpp"

namespace faltung::test {
namespace {

Tally try_random(Kind kind, unsigned count) {
  Tally tally;
  for_each_seed(count, [&](Random& random, unsigned /*seed*/) {
    try_geometry(random_geometry(random, kind), random, tally);
  });
  return tally;
}

TEST(Conv, EverySolverMatchesTheDefinition) {
  expect_all_ran(try_random(Kind::any, trials(700)),
                 {"depthwise", "depthwise-planes", "transposed-phases", "transposed-shuffle"});
}

TEST(Conv, EveryTransposedSolverMatchesTheDefinition) {
  Tally tally = try_random(Kind::transposed, trials(300));
  for (const char* name : {"transposed-phases", "transposed-shuffle", "shift-add", "reference"})
    EXPECT_GT(tally[name], 0) << name;
}

TEST(Conv, EveryDepthwiseSolverMatchesTheDefinition) {
  EXPECT_GT(try_random(Kind::depthwise, trials(400))["depthwise"], 0);
}

TEST(Conv, FiltersOfSinglePlanesMatchTheDefinition) {
  Tally tally;
  for_each_seed(trials(700) + 30, [&](Random& random, unsigned /*seed*/) {
    try_geometry(random_planes(random, false), random, tally);
  });
  EXPECT_GT(tally["depthwise-planes"], 0);
}

TEST(Conv, TransposedFiltersOfSinglePlanesMatchTheDefinition) {
  Tally tally;
  for_each_seed(trials(700) + 30, [&](Random& random, unsigned /*seed*/) {
    try_geometry(random_planes(random, true), random, tally);
  });
  EXPECT_GT(tally["depthwise-planes"], 0);
}

TEST(Conv, APaddedPoolWidensAnAxisOfOne) {
  Tally tally;
  ConvParams plain;
  plain.pool = MaxPool{PerAxis(Dims{2, 2}), PerAxis(Dims{1, 1}), PerAxis(Dims{1, 1})};
  ConvParams depthwise = plain;
  depthwise.groups = 8;
  ConvParams transposed = plain;
  transposed.transposed = true;
  transposed.stride = 2;
  for_each_seed(4, [&](Random& random, unsigned /*seed*/) {
    try_geometry({{2, 8, 1, 60}, {8, 8, 1, 21}, {2, 8, 1, 40}, plain}, random, tally);
    try_geometry({{2, 8, 1, 60}, {8, 1, 1, 21}, {2, 8, 1, 40}, depthwise}, random, tally);
    try_geometry({{2, 8, 1, 20}, {8, 8, 1, 4}, {2, 8, 1, 42}, transposed}, random, tally);
  });
  for (const char* name : {"fft", "direct-channels", "direct-groups"})
    EXPECT_GT(tally[name], 0) << name;
}

TEST(Conv, WeightsLargerThanTheCacheAreCutIntoBlocks) {
  Tally tally;
  for (unsigned seed = 0; seed < trials(700) / 100 + 1; ++seed) {
    Random random(seed);
    try_geometry({{1, 130, 5, 5}, {600, 130, 3, 3}, {1, 600, 3, 3}, {}}, random, tally);
    try_geometry({{1, 2, 2500}, {3, 2, 2300}, {1, 3, 201}, {}}, random, tally);
  }
  EXPECT_GT(tally["direct-channels"], 0);
}

TEST(Conv, OnSmallMapsEachTaskTransformsItsOwnWeights) {
  Tally tally;
  ConvParams strided;
  strided.stride = 2;
  strided.groups = 2;
  for (unsigned seed = 0; seed < trials(700) / 200 + 1; ++seed) {
    Random random(seed);
    try_geometry({{1, 150, 6, 6}, {210, 150, 3, 3}, {1, 210, 4, 4}, {}}, random, tally, {}, false);
    try_geometry({{1, 140, 59}, {140, 70, 37}, {1, 140, 12}, strided}, random, tally, {}, false);
  }
  EXPECT_GT(tally["transforms its weights"], 0);
}

}  // namespace
}  // namespace faltung::test
