// Which engine runs, given the accuracy, the workspace limit and the memory that is free. The
// candidates are those of emulated/engines.cpp.
#include "fixture.hpp"

namespace faltung::test {
namespace {

using Selection = OnEmulatedGpu;

constexpr std::size_t mib = 1 << 20;
// A Layer's outputs are this accurate in float32. TF32's errors are ten times as large.
constexpr double single_error = 1e-4;

// This layer's images hold 98 MiB, and the engine named "hungry" wants four times that.
const std::string wide = "conv device=cuda batch=16 in=256 out=256 size=56x56 kernel=3 padding=1";

Explanation explain_with(const Options& options, const std::string& line) {
  const ScopedOptions scope(options);
  return explain(line);
}

std::string refusal_of(const Explanation& explanation, std::string_view algorithm) {
  return std::ranges::find(explanation.candidates, algorithm, &Candidate::algorithm)
      ->refused.value_or("");
}

TEST_F(Selection, TakesTheFirstEngineThatKeepsTheAccuracy) {
  const auto engine = [](Accuracy accuracy, const std::string& line) {
    const std::string details = explain_with({.accuracy = accuracy}, line).details;
    return details.substr(0, details.find(';'));
  };
  EXPECT_EQ(engine(Accuracy::fast, wide), "tensor cores");
  EXPECT_EQ(engine(Accuracy::standard, wide), "hungry");
  EXPECT_EQ(engine(Accuracy::strict, wide), "unfolding");
  EXPECT_EQ(engine(Accuracy::strict, wide + " f16"), "tensor cores");
  EXPECT_EQ(engine(Accuracy::standard, "conv_grad_weight" + wide.substr(4)), "hungry");
}

TEST_F(Selection, OffersWinogradOnlyWhenFast) {
  const auto offers_winograd = [](Accuracy accuracy, const std::string& line) {
    const Explanation all = explain_with({.accuracy = accuracy}, line);
    return std::ranges::any_of(all.candidates, [&](const Candidate& candidate) {
      const Options forced = {.accuracy = accuracy, .algorithm = candidate.algorithm};
      return !candidate.refused && contains(explain_with(forced, line).details, "winograd");
    });
  };
  for (const std::string& line : {wide, "conv_transpose" + wide.substr(4)}) {
    EXPECT_TRUE(offers_winograd(Accuracy::fast, line)) << line;
    EXPECT_FALSE(offers_winograd(Accuracy::standard, line)) << line;
    EXPECT_FALSE(offers_winograd(Accuracy::strict, line)) << line;
  }
}

TEST_F(Selection, UsesTf32OnlyWhenFast) {
  const Layer layer;
  const std::vector<double> expected = layer.expected();
  EXPECT_LT(largest_difference(layer.run("cudnn"), expected), single_error);
  const ScopedOptions fast({.accuracy = Accuracy::fast});
  const double tf32_error = largest_difference(layer.run("cudnn"), expected);
  EXPECT_GT(tf32_error, single_error);
  EXPECT_LT(tf32_error, 0.1);  // A wrong or unwritten result must not pass for TF32.
}

TEST_F(Selection, FusesTheStepsButLosesNoNan) {
  Layer layer;
  layer.params.bias = 0.5;
  layer.params.activation = Activation::relu;
  layer.x.set({1, 2, 3, 4}, std::numeric_limits<double>::quiet_NaN());
  const std::vector<double> expected = layer.expected();
  ASSERT_EQ(std::ranges::count_if(expected, [](double v) { return std::isnan(v); }), 32 * 9);
  for (const char* algorithm : {"cudnn-fused", "cudnn"})
    EXPECT_LT(largest_difference(layer.run(algorithm), expected), single_error) << algorithm;
}

TEST_F(Selection, AFusedEngineTakesOneLaunch) {
  Layer layer;
  const Tensor bias(DType::float32, {32}, Order::rows, layer.random, {first_gpu, true});
  layer.params.bias = View(bias.view());
  layer.params.activation = Activation::relu;
  layer.run("cudnn-fused");
  EXPECT_EQ(machine().launches, 1);
  EXPECT_EQ(explain("matmul device=cuda m=512 k=512 n=512 bias=vector").algorithm, "cublas-fused");
}

TEST_F(Selection, ANewSizeBuildsFewEnginesAndCompilesNone) {
  for (Index size = 5; size < 10; ++size) {
    Layer layer(1, size);
    layer.params.activation = Activation::silu;
    machine().engines_built = 0;
    layer.run();
    EXPECT_GE(machine().engines_built, 1);
    EXPECT_LE(machine().engines_built, 2);  // The first engine fails to build.
    machine().engines_built = 0;
    layer.run();
    EXPECT_EQ(machine().engines_built, 0);
  }
  EXPECT_EQ(machine().engines_compiled, 0);
}

TEST_F(Selection, ALimitTakesTheNextEngineAndSaysWhy) {
  const Explanation choice =
      explain_with({.workspace_limit = 200 * mib, .algorithm = "cudnn"}, wide);
  EXPECT_TRUE(choice.details.starts_with("atomic, behind 1 engine that needs 392.0 MiB"))
      << choice.details;
  EXPECT_EQ(choice.workspace_bytes, 196 * mib);
  EXPECT_TRUE(contains(refusal_of(explain(wide), "cudnn-split"), "is not needed"));
}

TEST_F(Selection, SplitsTheBatchOrTheImageToKeepTheFastestEngine) {
  const Explanation by_images = explain_with({.workspace_limit = 100 * mib}, wide);
  EXPECT_EQ(by_images.algorithm, "cudnn-split");
  EXPECT_TRUE(by_images.details.starts_with("4 pieces; the first: hungry")) << by_images.details;

  const Explanation by_rows =
      explain_with({.workspace_limit = 256 * mib},
                   "conv device=cuda in=64 out=64 size=678x838 kernel=3 padding=1 bias=vector");
  EXPECT_EQ(by_rows.algorithm, "cudnn-split");
  EXPECT_TRUE(contains(by_rows.details, "hungry")) << by_rows.details;
  EXPECT_LE(by_rows.workspace_bytes, 256 * mib);
}

TEST_F(Selection, SplitsWhatHasTooManyElementsForAnEngine) {
  const Explanation choice =
      explain_with({.workspace_limit = mib << 20},
                   "conv device=cuda batch=40 in=64 out=64 size=1024x1024 kernel=3");
  EXPECT_EQ(choice.algorithm, "cudnn-split");
  EXPECT_EQ(refusal_of(choice, "cudnn"), "finds no engine");
}

TEST_F(Selection, UnfoldsWhereTheWeightsOutweighTheCopy) {
  const std::string few_pixels = "conv device=cuda in=512 out=4096 size=22x27 kernel=7";
  EXPECT_EQ(explain_with({.accuracy = Accuracy::strict}, few_pixels).algorithm, "cublas-unfold");
  Tally tally;
  for_each_seed(8, [&](Random& random, unsigned /*seed*/) {
    try_geometry(
        {{2, 6, 7, 5}, {4, 3, 3, 2}, {2, 4, 4, 3}, {.stride = 2, .padding = 1, .groups = 2}},
        random, tally, first_gpu);
  });
  EXPECT_GT(tally["cublas-unfold"], 0);
}

TEST_F(Selection, SomethingRunsWithoutAnyWorkspace) {
  Layer layer;
  layer.params.padding_mode = PaddingMode::reflect;
  const ScopedOptions none({.workspace_limit = 0});
  machine().largest_block = 0;
  EXPECT_TRUE(contains(refusal_of(layer.explain(), "cudnn"), "for copies of the operands"));
  EXPECT_LT(largest_difference(layer.run(), layer.expected()), single_error);
  EXPECT_TRUE(warnings.empty());
}

TEST_F(Selection, KeepsToTheMemoryThatIsFree) {
  machine().free_bytes = 150 * mib;
  const Explanation choice = explain(wide);
  EXPECT_EQ(choice.algorithm, "cudnn-split");
  EXPECT_EQ(choice.basis, "shortage");
  EXPECT_LE(choice.workspace_bytes, 150 * mib);

  struct Cache final : GpuAllocator {
    std::shared_ptr<void> allocate(const View& /*like*/) override { return nullptr; }
    std::size_t idle_bytes(int /*index*/) override { return 300 * mib; }
  } cache;
  const ScopedStream scope(nullptr, &cache);
  EXPECT_EQ(explain(wide).algorithm, "cudnn");
}

TEST_F(Selection, AFailedAllocationRunsAnotherPlanAndWarnsOnce) {
  const Layer layer(8, 16);
  const std::size_t wanted = layer.explain().workspace_bytes;
  ASSERT_GT(wanted, 0U);
  const std::vector<double> expected = layer.expected();
  for (const std::size_t room : {wanted - 1, wanted / 10, std::size_t{0}}) {
    machine().largest_block = static_cast<std::int64_t>(room);
    EXPECT_LT(largest_difference(layer.run(), expected), single_error) << room;
  }
  ASSERT_EQ(warnings.size(), 1U);
  EXPECT_TRUE(
      contains(warnings[0], "there was no memory for the 2.0 MiB of workspace that cudnn wants"))
      << warnings[0];
}

TEST_F(Selection, AShortageIsRememberedSoThatTheAllocatorDoesNotFailAtEachCall) {
  const Layer layer(1, 12);
  const ScopedOptions forced({.algorithm = "cudnn"});
  machine().largest_block = static_cast<std::int64_t>(layer.explain().workspace_bytes) - 1;
  constexpr int calls = 10;
  for (int call = 0; call < calls; ++call) layer.run();
  EXPECT_GT(machine().refused_blocks, 0);
  EXPECT_LT(machine().refused_blocks, calls);
  release_memory();
  EXPECT_EQ(layer.explain().basis, "forced");
}

TEST_F(Selection, ARefusedLaunchRunsAnotherPlanUnlessItWasForced) {
  const Layer layer(3, 11);
  ASSERT_TRUE(layer.explain().details.starts_with("hungry"));
  machine().refuses_hungry = 1;
  EXPECT_LT(largest_difference(layer.run(), layer.expected()), single_error);
  ASSERT_EQ(warnings.size(), 1U);
  EXPECT_TRUE(
      warnings[0].starts_with("the engine refused a launch, so cudnn-2 ran in place of cudnn"))
      << warnings[0];
  EXPECT_THROW(layer.run("cudnn"), DeviceError);
  EXPECT_NO_THROW(tune(layer.explain().problem, true));
}

TEST_F(Selection, PiecesGiveWhatTheWholeDoes) {
  int splits = 0;
  for_each_seed(trials(400), [&](Random& random, unsigned seed) {
    Geometry g = random_geometry(random, seed % 3 == 0 ? Kind::transposed : Kind::any);
    if (g.outputs() * g.terms() > 1'000'000) return;
    const Site site = random_site(random, first_gpu);
    const Order order = random.one_in(2) ? Order::rows : Order::channels_last;
    const Tensor x(DType::float32, g.input, random_order(random, order), random, site);
    const Tensor w(DType::float32, g.weight, order, random, site);
    const Steps steps(DType::float32, g.result, g.result[1], order, random, site);
    g.params.bias = steps.bias;
    g.params.activation = steps.activation;
    if (random.one_in(3)) g.params.pool = random_pool(g.result, random);
    const Tensor y(DType::float32,
                   g.params.pool ? pooled_shape(g.result, *g.params.pool) : g.result, order, random,
                   site);
    const ConvArrays arrays = {steps.residual_view(), y.view()};
    const auto bytes_of = [&](std::string_view algorithm) {
      const Explanation all = explain_conv(x.view(), w.view(), g.params, arrays);
      return std::ranges::find(all.candidates, algorithm, &Candidate::algorithm)->workspace_bytes;
    };
    const auto run = [&](const char* algorithm) {
      const ScopedOptions forced({.algorithm = algorithm});
      y.clear();
      conv(x.view(), w.view(), g.params, arrays);
      return y.values();
    };
    const std::size_t limit = bytes_of("cudnn") / random.between(2, 12);
    const ScopedOptions tight({.workspace_limit = limit});
    if (bytes_of("cudnn-split") == 0) return;
    EXPECT_LE(bytes_of("cudnn-split"), limit);
    EXPECT_LT(largest_difference(run("cudnn-split"), run("reference")), single_error);
    ++splits;
  });
  EXPECT_GT(splits, trials(400) / 8);
}

}  // namespace
}  // namespace faltung::test
