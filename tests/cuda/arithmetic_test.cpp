// Every GPU solver against the definition, on the emulated GPU.
#include "conv_trial.hpp"
#include "fixture.hpp"
#include "gradient_trial.hpp"
#include "matmul_trial.hpp"

namespace faltung::test {
namespace {

/// The host runs a GPU's threads one by one, so the problems are smaller than the CPU's.
constexpr Index most_work = 300'000;

// The emulated vendors have too few engines for the solvers that take the last places in a ranking.
TEST(GpuConv, EverySolverMatchesTheDefinition) {
  Tally tally;
  for_each_seed(300, [&](Random& random, unsigned seed) {
    try_geometry(random_geometry(random, kind_of_seed(seed), most_work), random, tally, first_gpu);
  });
  expect_all_ran(tally, {"cudnn-6"});
}

TEST(GpuGradient, EverySolverMatchesTheDefinition) {
  Tally tally;
  Tally of_inputs;
  for_each_seed(200, [&](Random& random, unsigned seed) {
    const Geometry g = random_geometry(random, kind_of_seed(seed), most_work);
    if (g.input[1] > 0)
      try_gradient(g, seed % 3 == 0 ? Of::input : Of::weight, random,
                   seed % 3 == 0 ? of_inputs : tally, first_gpu);
  });
  expect_all_ran(tally, {"cudnn-6"});
  EXPECT_GT(of_inputs["cudnn"], 0);
}

TEST(GpuMatmul, EverySolverMatchesTheDefinition) {
  Tally tally;
  for_each_seed(150, [&](Random& random, unsigned /*seed*/) {
    try_random_product(random, tally, first_gpu, most_work);
  });
  expect_all_ran(tally, {"cublas-3", "cublas-fused-3"});
}

TEST(GpuConv, TheReferenceTakesWhatNothingElseDoes) {
  Tally tally;
  const ConvParams up = {.stride = 6, .padding = 2, .dilation = 4, .transposed = true};
  for_each_seed(6, [&](Random& random, unsigned /*seed*/) {
    try_geometry({{2, 0, 5}, {3, 0, 2}, {2, 3, 4}, {}}, random, tally, first_gpu);
    try_geometry({{1, 2, 4}, {2, 3, 7}, {1, 3, 39}, up}, random, tally, first_gpu);
    try_product({2}, 35, 0, 3, random, tally, first_gpu);
    try_product({2, 3}, 33, 65, 34, random, tally, first_gpu);
  });
  EXPECT_EQ(tally["reference"], 12);
  EXPECT_EQ(tally["reference-product"], 12);
}

TEST(GpuGradient, ThinAndDepthwiseLayersAreReduced) {
  Tally tally;
  const ConvParams depthwise = {.padding = 1, .groups = 10};
  const ConvParams mirrored = {.stride = 2, .padding = 2, .padding_mode = PaddingMode::reflect};
  for_each_seed(6, [&](Random& random, unsigned /*seed*/) {
    try_gradient({{3, 10, 20, 21}, {10, 1, 3, 3}, {3, 10, 20, 21}, depthwise}, Of::weight, random,
                 tally, first_gpu);
    try_gradient({{2, 3, 15, 16}, {6, 3, 5, 4}, {2, 6, 8, 9}, mirrored}, Of::weight, random, tally,
                 first_gpu);
    try_gradient({{2, 1, 900}, {2, 1, 11}, {2, 2, 890}, {}}, Of::weight, random, tally, first_gpu);
  });
  EXPECT_EQ(tally["cuda-reduction"], 18);
  EXPECT_EQ(tally["reference"], 18);
}

void try_bias_gradient(const Dims& shape, Order order, Random& random, Tally& tally) {
  const Site site = random_site(random, first_gpu);
  const DType dtype = random_dtype(random, first_gpu);
  const Tensor dy(dtype, shape, order, random, site);
  const Tensor db(dtype, {shape[1]}, random_order(random, Order::rows), random, site);
  std::vector<double> expected(shape[1]);
  for_each_index(shape, [&](const Dims& at) { expected[at[1]] += dy[at]; });
  force_everything({[&] { return explain_conv_grad_bias(dy.view(), 1, {db.view()}); },
                    [&] { conv_grad_bias(dy.view(), 1, {db.view()}); }, db, expected,
                    std::ssize(dy.values()) / shape[1]},
                   random, tally);
}

TEST(GpuGradient, OfTheBiasIsReducedInEveryLayout) {
  Tally tally;
  for_each_seed(9, [&](Random& random, unsigned seed) {
    const Order order = std::array{Order::rows, Order::channels_last, Order::scrambled}[seed % 3];
    for (const Dims& shape : {Dims{3, 16, 8, 24}, Dims{5, 21, 7, 7}, Dims{70, 300},
                              Dims{1, 1, 5003}, Dims{2, 3, 4, 5, 6}, Dims{1, 5}})
      try_bias_gradient(shape, order, random, tally);
  });
  EXPECT_EQ(tally["cuda-reduction"], 54);
}

/// These tests sum 2^20 tenths, where a plain float32 sum would be off by 1e-3 or more.
class GpuLongSums : public testing::Test {
 protected:
  static constexpr Index terms = Index{1} << 20;

  View tenths(const Dims& shape) const {
    return {tenths_.data(), DType::float32, shape, dense_strides(shape), first_gpu};
  }

  static void expect_sum(const Array& result, double term) {
    EXPECT_NEAR(*static_cast<const float*>(result.view().data) / (term * terms), 1, 5e-6);
  }

  static constexpr double tenth = 0.1F;

 private:
  std::vector<float> tenths_ = std::vector<float>(terms, 0.1F);
};

TEST_F(GpuLongSums, KeepTheirAccuracyInTheReferences) {
  const View line = tenths({1, 1, terms});
  {
    const ScopedOptions forced({.algorithm = "reference"});
    expect_sum(conv(line, line), tenth * tenth);
    expect_sum(conv_grad_weight(line, line, {1, 1, 1}), tenth * tenth);
  }
  const ScopedOptions forced({.algorithm = "reference-product"});
  expect_sum(matmul(tenths({1, terms}), tenths({terms, 1})), tenth * tenth);
}

TEST_F(GpuLongSums, KeepTheirAccuracyInAsManySlabsAsTheLimitAllows) {
  const View line = tenths({1, 1, terms});
  for (const auto& [limit, slabs] :
       {std::pair{0, "; 1 slab"}, {20, "; 5 slabs"}, {1 << 20, "; 256 slabs"}}) {
    const ScopedOptions forced({.workspace_limit = limit, .algorithm = "cuda-reduction"});
    const std::string details = explain_conv_grad_weight(line, line, {1, 1, 1}).details;
    EXPECT_TRUE(contains(details, slabs)) << details;
    expect_sum(conv_grad_weight(line, line, {1, 1, 1}), tenth * tenth);
    expect_sum(conv_grad_bias(line, 1), tenth);
  }
}

TEST(GpuGradient, AnInfinityStaysOneAndReachesOnlyTheTapsThatMeetIt) {
  Random random(1);
  const Tensor x(DType::float32, {1, 1, 6, 6}, Order::rows, random, {first_gpu});
  const Tensor dy(DType::float32, {1, 1, 6, 6}, Order::rows, random, {first_gpu});
  const Tensor dw(DType::float32, {1, 1, 3, 3}, Order::rows, random, {first_gpu});
  dy.set({0, 0, 0, 0}, std::numeric_limits<double>::infinity());
  for (const char* algorithm : {"reference", "cuda-reduction"}) {
    const ScopedOptions forced({.algorithm = algorithm});
    conv_grad_weight(dy.view(), x.view(), dw.shape(), {.padding = 1}, {dw.view()});
    EXPECT_EQ(dw.count_numbers(), 9) << algorithm;
    EXPECT_EQ(std::ranges::count_if(dw.values(), [](double v) { return std::isinf(v); }), 4)
        << algorithm;
  }
}

TEST(GpuGradient, ReductionIsChosenWhereThereAreFewWeights) {
  const auto unread = [](const Dims& shape) {
    return View(nullptr, DType::float32, shape, dense_strides(shape), first_gpu);
  };
  const View maps = unread({32, 128, 56, 56});
  EXPECT_EQ(explain_conv_grad_bias(maps, 1).algorithm, "cuda-reduction");
  EXPECT_EQ(
      explain_conv_grad_weight(maps, maps, {128, 1, 3, 3}, {.padding = 1, .groups = 128}).algorithm,
      "cuda-reduction");
  EXPECT_TRUE(explain_conv_grad_weight(maps, maps, {128, 128, 3, 3}, {.padding = 1})
                  .algorithm.starts_with("cudnn"));
}

}  // namespace
}  // namespace faltung::test
