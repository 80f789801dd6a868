// Graphs through the public interface, on every instruction set. ONNX's cases run from Python.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>

#include "faltung/faltung.hpp"

namespace faltung {
namespace {

Array noise(const Dims& shape, Layout layout = Layout::channels_first) {
  Array array(DType::float32, shape, layout);
  std::mt19937 generator(array.size());
  std::normal_distribution<float> normal;
  for (float& value : array.values<float>()) value = normal(generator);
  return array;
}

void expect_close(const Tensor& found, const std::vector<double>& expected) {
  const std::vector<double> values = found.reals();
  ASSERT_EQ(values.size(), expected.size());
  for (std::size_t at = 0; at < values.size(); ++at)
    ASSERT_NEAR(values[at], expected[at], 1e-4 * (1 + std::abs(expected[at]))) << "at " << at;
}

/// Of a model with one input and one output.
template <class Build>
void expect_result(const Array& x, const std::vector<double>& expected, const Build& build) {
  Graph graph;
  graph.output("y", build(graph, graph.input("x", DType::float32)));
  const Model model = graph.compile();
  for (const std::string& isa : info().available_isas) {
    SCOPED_TRACE(isa);
    const ScopedOptions scope({.isa = isa});
    expect_close(model({x})[0], expected);
    expect_close(model({Array::copy_of(x, Layout::channels_last)})[0], expected);
  }
}

TEST(Graph, FusesABlockAndTakesAnySize) {
  const Array w = noise({12, 12, 3, 3});
  Graph graph;
  const Value x = graph.input("x", DType::float32, Dims{any_size, 12, any_size, any_size});
  const Value sums = graph.add("Conv", {x, graph.constant(w)}, {{"pads", Integers{1, 1, 1, 1}}});
  const Value maps = graph.add("Relu", {graph.add("Add", {sums, x})});
  graph.output("y", graph.add("MaxPool", {maps},
                              {{"kernel_shape", Integers{2, 2}}, {"strides", Integers{2, 2}}}));
  const Model model = graph.compile();
  for (const Array& image : {noise({1, 12, 9, 8}), noise({2, 12, 30, 21}, Layout::channels_last)}) {
    const Array expected =
        conv(image, w, {.padding = 1, .activation = Activation::relu, .pool = MaxPool{}},
             {.residual = image});
    expect_close(model({image})[0], Tensor(expected).reals());
    EXPECT_EQ(model.profile({image}).steps.at(0).operators, "Conv+Add+Relu+MaxPool");
  }
}

TEST(Graph, MapsElements) {
  const std::vector<std::pair<std::string_view, double (*)(double)>> functions = {
      {"Exp", [](double x) { return std::exp(x); }},
      {"Erf", [](double x) { return std::erf(x); }},
      {"Floor", [](double x) { return std::floor(x); }},
      {"Softplus", [](double x) { return std::log1p(std::exp(x)); }},
      {"Swish", [](double x) { return x / (1 + std::exp(-x)); }},
      {"Elu", [](double x) { return x < 0 ? std::expm1(x) : x; }}};
  const Array x = noise({2, 5, 3, 7});
  for (const auto& function : functions) {
    std::vector<double> expected = Tensor(x).reals();
    std::ranges::transform(expected, expected.begin(), function.second);
    expect_result(x, expected, [&](Graph& g, Value in) { return g.add(function.first, {in}); });
  }
}

TEST(Graph, ReducesAndScalesRows) {
  constexpr Index width = 37;
  const Array x = noise({3, 19, width});
  const std::vector<double> values = Tensor(x).reals();
  std::vector<double> means;
  std::vector<double> shares;
  for (auto row = values.begin(); row != values.end(); row += width) {
    means.push_back(std::accumulate(row, row + width, 0.0) / width);
    const double total = std::accumulate(row, row + width, 0.0,
                                         [](double sum, double v) { return sum + std::exp(v); });
    for (const double value : std::span(row, width)) shares.push_back(std::exp(value) / total);
  }
  expect_result(x, means, [](Graph& g, Value in) { return g.add("GlobalAveragePool", {in}); });
  expect_result(x, means, [](Graph& g, Value in) {
    return g.add("AveragePool", {in}, {{"kernel_shape", Integers{width}}});
  });
  expect_result(x, shares, [](Graph& g, Value in) { return g.add("Softmax", {in}); });
}

TEST(Graph, ComputesWithShapesAndMovesElements) {
  const Array x = noise({1, 2, 3});
  const std::vector<double> v = Tensor(x).reals();
  const std::vector<double> expected = {v[2], v[1], v[0], v[0], v[1], v[2], v[1],
                                        v[5], v[4], v[3], v[3], v[4], v[5], v[4]};
  expect_result(x, expected, [](Graph& g, Value in) {
    const auto list = [&](const Integers& numbers) { return g.constant(Tensor::of(numbers)); };
    const Value width = g.add("Gather", {g.add("Shape", {in}), list({-1})});
    const Value last = g.add("Sub", {width, list({1})});
    const Value back = g.add("Slice", {in, last, list({-100}), list({2}), list({-1})});
    const Value both = g.add("Concat", {back, in}, {{"axis", Index{2}}});
    return g.add("Pad", {both, list({0, 0, 0, 0, 0, 1})}, {{"mode", "reflect"}});
  });
}

TEST(Graph, PoolsALongSignal) {
  constexpr Index length = 2500;
  for (const Index channels : {1, 3}) {
    const Array x = noise({1, channels, length});
    for (const Index stride : {1, 2}) {
      std::vector<double> largest;
      std::vector<double> means;
      for (Index channel = 0; channel < channels; ++channel) {
        for (Index start = -4; start + 6 < length + 5; start += stride) {
          std::vector<double> taps;
          for (const Index at : {start, start + 3, start + 6}) {
            if (at >= 0 && at < length) taps.push_back(x.at<float>({0, channel, at}));
          }
          largest.push_back(std::ranges::max(taps));
          means.push_back(std::accumulate(taps.begin(), taps.end(), 0.0) / std::ssize(taps));
        }
      }
      const Attributes window = {{"kernel_shape", Integers{3}},
                                 {"dilations", Integers{3}},
                                 {"strides", Integers{stride}},
                                 {"pads", Integers{4, 5}}};
      expect_result(x, largest, [&](Graph& g, Value in) { return g.add("MaxPool", {in}, window); });
      expect_result(x, means,
                    [&](Graph& g, Value in) { return g.add("AveragePool", {in}, window); });
    }
  }
}

TEST(Graph, KeepsManyLiveTensorsApart) {
  // Tensors of many sizes, each of which lives until some later node.
  constexpr int count = 1000;
  std::mt19937 generator(1);
  Graph graph;
  const Value x = graph.input("x", DType::int64);
  std::vector<std::pair<Value, Index>> live;
  Value total = x;
  Index expected = 1;
  for (int step = 0; step < count || !live.empty(); ++step) {
    if (step < count) {
      const Index size = 1 + generator() % 100;
      live.emplace_back(graph.add("Mul", {x, graph.constant(Tensor::of(Integers(size, step)))}),
                        size * step);
      if (generator() % 4 != 0) continue;
    }
    std::swap(live[generator() % live.size()], live.back());
    total = graph.add("Add", {total, graph.add("ReduceSum", {live.back().first})});
    expected += live.back().second;
    live.pop_back();
  }
  graph.output("y", total);
  EXPECT_EQ(graph.compile()({Tensor::of({1})})[0].integers(), Integers{expected});
}

TEST(Graph, NamesWhatItRefuses) {
  Graph graph;
  const Value x = graph.input("x", DType::float32);
  EXPECT_THROW(graph.add("Fourier", {x}), ValueError);
  EXPECT_THROW(graph.add("Relu", {Value{7}}), ValueError);
  EXPECT_THROW(graph.input("x", DType::float32), ValueError);
  EXPECT_THROW(graph.input("z", static_cast<DType>(13)), TypeError);
  EXPECT_THROW(graph.output("y", Value{7}), ValueError);
  EXPECT_THROW(graph.compile(), ValueError);
  graph.output("y", graph.add("Flatten", {x}, {{"axis", Index{3}}}));
  EXPECT_THROW(graph.compile()({noise({2, 2})}), ValueError);
  EXPECT_THROW(graph.compile()({Tensor::of({1})}), TypeError);
  EXPECT_EQ(graph.compile()({noise({2, 3, 4, 5})})[0].shape, (Dims{24, 5}));
}

TEST(Graph, AValueMovesWithItsGraphAndServesNoOther) {
  Graph first;
  Graph other;
  const Value x = first.input("x", DType::float32);
  other.input("x", DType::float32);
  EXPECT_THROW(other.add("Relu", {x}), ValueError);
  Graph moved = std::move(first);
  EXPECT_THROW(other.output("y", moved.add("Relu", {x})), ValueError);
  EXPECT_NO_THROW(moved.output("y", x));
}

// NOLINTBEGIN(bugprone-use-after-move,clang-analyzer-cplusplus.Move): that is what they test.
TEST(Graph, RefusesEveryCallOnceItIsMovedFrom) {
  Graph graph;
  const Value x = graph.input("x", DType::float32);
  Graph moved = std::move(graph);
  EXPECT_THROW(graph.input("z", DType::float32), ValueError);
  EXPECT_THROW(graph.constant(Tensor::scalar(1)), ValueError);
  EXPECT_THROW(graph.add("Relu", {x}), ValueError);
  EXPECT_THROW(graph.output("y", x), ValueError);
  EXPECT_THROW(graph.compile(), ValueError);
  graph = std::move(moved);
  EXPECT_NO_THROW(graph.output("y", x));
}

TEST(Graph, AModelRefusesEveryCallOnceItIsMovedFrom) {
  Graph graph;
  graph.output("y", graph.input("x", DType::float32));
  Model model = graph.compile();
  const Model moved = std::move(model);
  EXPECT_THROW(model({noise({2})}), ValueError);
  EXPECT_THROW(model.profile({noise({2})}), ValueError);
  EXPECT_THROW(model.inputs(), ValueError);
  EXPECT_THROW(model.outputs(), ValueError);
  EXPECT_THROW(model.held_bytes(), ValueError);
  model = moved;
  EXPECT_EQ(model({noise({2})})[0].shape, Dims{2});
}
// NOLINTEND(bugprone-use-after-move,clang-analyzer-cplusplus.Move)

TEST(Graph, RefusesATypeThatIsOutOfRange) {
  Graph graph;
  const Value x = graph.input("x", DType::float32);
  graph.output("y", x);
  const Array image = noise({2, 2});
  Tensor odd = image;
  odd.type = static_cast<DType>(200);
  EXPECT_THROW(graph.constant(odd), TypeError);
  EXPECT_THROW(graph.add("ConstantOfShape", {x}, {{"value", odd}}), TypeError);
  EXPECT_THROW(graph.compile()({odd}), TypeError);
  EXPECT_THROW(Tensor::scalar(1, odd.type), TypeError);
}

TEST(Graph, BindsACallToTheDeclaredSizes) {
  Graph graph;
  graph.output("y", graph.input("x", DType::float32, Dims{1, 2, any_size, 4}));
  const Model model = graph.compile();
  EXPECT_NO_THROW(model({noise({1, 2, 9, 4})}));
  EXPECT_THROW(model({noise({2, 2, 9, 4})}), ValueError);
  EXPECT_THROW(model({noise({1, 2, 9, 5})}), ValueError);
}

}  // namespace
}  // namespace faltung
