// Programs as data: they can be read, printed and rewritten, and a repeated run shares nothing.
#include <gtest/gtest.h>

#include "graph/runner.hpp"
#include "runtime/lock.hpp"
#include "tensor.hpp"

namespace faltung::graph {
namespace {

Array filled(const Dims& shape, unsigned seed, double offset = 0) {
  Array array(DType::float32, shape);
  test::Random random(seed);
  for (float& value : array.values<float>()) value = static_cast<float>(offset + random.value());
  return array;
}

Network compiled(const Graph& graph) { return with_weights(Runner::of(graph.compile()).network()); }

/// Builds relu(norm(conv(x)) + x). The norm's gains are too large to be folded into the weights.
Graph residual_block(bool keeps_steps_apart = false) {
  Graph graph;
  const Value x = graph.input("x", DType::float32, Dims{1, 32, any_size, any_size});
  const auto vector = [&](unsigned seed, double offset) {
    return graph.constant(filled({32}, seed, offset));
  };
  const Value sums = graph.add("Conv", {x, graph.constant(filled({32, 32, 1, 1}, 1))}, {}, "layer");
  const Value normal = graph.add("BatchNormalization",
                                 {sums, vector(2, 5), vector(3, 0), vector(4, 0), vector(5, 2)});
  graph.output("y", graph.add("Relu", {graph.add("Add", {normal, x})}));
  if (keeps_steps_apart) graph.output("sums", sums);
  return graph;
}

TEST(Program, PrintsALineForEachStep) {
  Graph graph;
  const Value x = graph.input("x", DType::float32);
  const Value sum = graph.add("Relu", {graph.add("Add", {x, x}, {}, "twice")});
  graph.output("y", graph.add("Softmax", {sum}, {}, "shares"));
  EXPECT_EQ(to_string(*Runner(compiled(graph)).program_for({filled({3, 8}, 1)})),
            "Add+Relu 'twice' (3, 8)\n"
            "  arena+0 = map add float32 relu over 24 (in0, in0, in0)\n"
            "Softmax 'shares' (3, 8)\n"
            "  out0 = normalize softmax of 8 float32 over 3 (arena+0)\n");
}

TEST(Program, AMapOverwritesAnInputThatNothingElseReads) {
  const std::vector<Tensor> inputs = {filled({32, 32}, 1)};
  const auto buffers_for = [&](const auto& middle) {
    Graph graph;
    const Value x = graph.input("x", DType::float32);
    graph.output("y", graph.add("Softmax", {middle(graph, graph.add("Sin", {x}))}));
    return Runner(compiled(graph)).program_for(inputs)->arena_bytes / (sizeof(float) * 32 * 32);
  };
  EXPECT_EQ(buffers_for([](Graph& g, Value s) { return g.add("Cos", {g.add("Atan", {s})}); }), 1U);
  EXPECT_EQ(buffers_for([](Graph& g, Value s) {
              return g.add("Sub", {g.add("Cos", {s}), s});
            }),
            2U);
}

TEST(Program, RunsAsItIsRewritten) {
  Graph graph;
  const Value x = graph.input("x", DType::float32);
  graph.output("y", graph.add("Add", {x, graph.add("Neg", {x})}));
  const std::vector<Tensor> inputs = {filled({50}, 1)};
  Program program = *Runner(compiled(graph)).program_for(inputs);
  ASSERT_EQ(program.steps.size(), 2U);
  std::get<MapStep>(program.steps[1].operation).function = Map::multiply;

  RunState state(std::make_shared<Program>(program), std::make_shared<BlockPool>());
  const std::vector<double> found = state.run(inputs, {})[0].reals();
  for (std::size_t at = 0; const double value : inputs[0].reals())
    EXPECT_FLOAT_EQ(found.at(at++), -value * value);
}

TEST(Program, ABatchNormBecomesTheScaleOfItsConvolution) {
  const std::vector<Tensor> inputs = {filled({1, 32, 9, 7}, 6)};
  const auto program = Runner(compiled(residual_block())).program_for(inputs);
  const Epilogue& stage = std::get<ConvStep>(program->steps.back().operation).problem.epilogue;
  EXPECT_EQ(stage, (Epilogue{BiasKind::vector, true, Activation::relu, true}));

  const std::vector<double> apart = residual_block(true).compile()(inputs)[0].reals();
  const std::vector<double> fused = residual_block().compile()(inputs)[0].reals();
  EXPECT_EQ(fused, apart);
}

TEST(Program, ARepeatedRunTakesNoGlobalLock) {
  Graph graph;
  const Value x = graph.input("x", DType::float32);
  const Value weight = graph.constant(filled({64, 64, 3, 3}, 1));
  graph.output("y", graph.add("Conv", {graph.add("Conv", {x, weight}), weight}));
  const Model model = graph.compile();
  const std::vector<Tensor> inputs = {filled({1, 64, 60, 60}, 2)};
  model(inputs);

  // The thread that returns idle memory takes the lock too, but only about once a second.
  constexpr int runs = 50;
  const std::uint64_t before = count_shared_locks();
  for (int run = 0; run < runs; ++run) model(inputs);
  EXPECT_LT(count_shared_locks() - before, runs);
}

TEST(Program, ARunFollowsTheOptionsOfItsOwnCall) {
  const Model model = residual_block().compile();
  const std::vector<Tensor> inputs = {filled({1, 32, 9, 7}, 6)};
  model(inputs);
  const ScopedOptions forced({.algorithm = "winograd"});  // It refuses a kernel of one tap.
  EXPECT_THROW(model(inputs), ValueError);
}

TEST(Program, AnOutputOutlivesItsModel) {
  const std::vector<Tensor> inputs = {filled({1, 32, 100, 100}, 6)};
  const Tensor orphan = residual_block().compile()(inputs)[0];
  EXPECT_EQ(orphan.reals(), residual_block().compile()(inputs)[0].reals());
}

}  // namespace
}  // namespace faltung::graph
