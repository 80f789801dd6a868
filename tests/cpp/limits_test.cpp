// The limits of docs/limits.md: past them a refusal, and below them no more scratch for more work.
// benchmarks/scaling.py measures the time.
#include <gtest/gtest.h>
#include <pthread.h>

#include <functional>
#include <limits>

#include "core/text.hpp"
#include "faltung/faltung.hpp"

namespace faltung {
namespace {

constexpr Index two_to(int power) { return Index{1} << power; }

template <class Call>
void expect_refusal(const std::string& words, const Call& call) {
  try {
    call();
    ADD_FAILURE() << "it was not refused for: " << words;
  } catch (const ValueError& error) {
    EXPECT_NE(std::string(error.what()).find(words), std::string::npos) << error.what();
  }
}

TEST(Limits, ALineIsRefusedByTheLimitThatItPasses) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"matmul batch=2x2x2x2x2x2x2x2x2x2x2 m=2 k=2 n=2", "at most 12 axes"},
      {"conv in=1 out=1 size=2x2x2x2 kernel=1", "one to three kernel sizes"},
      {"matmul m=4294967296 k=4294967296 n=1", "at most 2^56 elements fit"},
      {"matmul m=2 k=2 n=2 a=-9223372036854775808,1", "an axis can span at most 2^56"},
      {"matmul m=1 k=2 n=2 output=9223372036854775807,1", "an axis can span at most 2^56"},
      {"matmul m=33554432 k=16777216 n=1", "5.63e+14 elements, and the limit is 2^48"},
      {"matmul m=1048576 k=1048576 n=1048576", "1.15e+18 multiply-adds, and the limit is 2^56"},
      {"conv in=1 out=1 size=8 kernel=1 stride=1099511627777", "it must be at most 2^40"},
      {"conv in=1 out=1 size=8x8 kernel=3 stride=1099511627776", "its images cover"},
      {"conv in=1 out=1 size=8x8x8 kernel=3 dilation=1048576 padding=same", "its images cover"},
      {"conv_transpose in=1 out=1 size=1x1 kernel=1 stride=1073741824", "its images cover"},
      {"conv in=1 out=1 size=2 kernel=1 stride=1073741824 input=0,0,1099511627776", "reach across"},
      {"conv in=33554432 out=16777216 size=1 kernel=1", "its weight has"},
      {"conv_grad_weight in=1 out=1 size=4294967296 kernel=1073741824", "multiply-adds"}};
  for (const auto& one : cases) expect_refusal(one.second, [&] { explain(one.first); });
}

TEST(Limits, ACallIsRefusedBeforeItReadsOrWrites) {
  const float one = 1;
  float sum = 7;
  const View row(&one, {two_to(50)}, {0});
  const MutableView out(&sum, {});
  expect_refusal("the limit is 2^48", [&] { matmul(row, row, {}, {.out = out}); });
  const View square(&one, {two_to(20), two_to(20)}, {0, 0});
  expect_refusal("the limit is 2^56", [&] { matmul(square, square); });  // Nor does it allocate.
  const View maps(&one, {two_to(25), 1, two_to(25)}, {0, 0, 0});
  const MutableView bias(&sum, {1});
  expect_refusal("the limit is 2^48", [&] { conv_grad_bias(maps, 1, {.out = bias}); });
  expect_refusal("the limit is 2^48", [&] { conv_grad_weight(maps, maps, {1, 1, 1}); });
  EXPECT_EQ(sum, 7);
}

TEST(Limits, NoPlanListsTheTapsOfAHugeKernel) {
  const ScopedOptions scope({.workspace_limit = SIZE_MAX});
  for (const std::string pass : {"conv", "conv_grad_weight"}) {
    const auto found = explain(pass + " groups=2 in=2 out=76 size=16x3 kernel=16384 padding=same");
    int refused = 0;
    for (const Candidate& candidate : found.candidates) {
      // direct-paired has no table, and refuses so long a sum. direct-bf16 refuses the type.
      if (!candidate.algorithm.starts_with("direct-") || candidate.algorithm == "direct-paired" ||
          candidate.algorithm == "direct-bf16")
        continue;
      EXPECT_NE(candidate.refused.value_or("").find("smaller kernel"), std::string::npos) << pass;
      ++refused;
    }
    EXPECT_EQ(refused, 3) << pass;
  }
  EXPECT_NO_THROW(
      explain("conv_grad_weight batch=9 in=1 out=129 size=15 kernel=137438953473 padding=same"));
  // Only a sum without terms gets past the check for overflow with such a kernel.
  EXPECT_LT(explain("conv u8 in=0 out=7 size=16x3 kernel=1000000 padding=same").workspace_bytes,
            1 << 20);
}

TEST(Limits, WhatIsJustWithinThemIsPlanned) {
  const ScopedOptions scope({.threads = 1024, .accuracy = Accuracy::fast});
  for (const char* line :
       {"matmul batch=2x2x2x2x2x2x2x2x2x2 m=2 k=2 n=2", "matmul f64 m=16777216 k=16777216 n=256",
        "matmul m=1 k=281474976710656 n=1",
        "conv_transpose in=1 out=64 size=1099511627776 kernel=4 stride=2",
        "conv_transpose in=1 out=1 size=55 kernel=1 stride=4294967296",
        "conv in=1 out=1 size=16777216x16777216 kernel=3",
        "conv in=16777216 out=16777216 size=256 kernel=1 weights=prepared",
        "conv_transpose f64 batch=1048576 in=16 out=16 size=2048x2048 kernel=2 stride=2",
        "conv_grad_weight batch=1048576 in=16 out=16 size=4096x4096 kernel=3"}) {
    EXPECT_LE(explain(line).workspace_bytes, current_options().workspace_limit) << line;
  }
}

TEST(Limits, APoolTakesNoTimeOverItsPadding) {
  const std::vector<float> values = {3, 5, -2, 4, 1};
  const float one = 1;
  const auto check = [&](Index size, Index kernel, Index stride, Index pad, bool ceil_mode) {
    const Index room = size + 2 * pad - kernel + (ceil_mode ? stride - 1 : 0);
    if (room < 0) return;
    std::vector<double> expected;
    for (Index start = -pad; start <= room - pad && start < size; start += stride) {
      expected.push_back(*std::max_element(values.begin() + std::max<Index>(start, 0),
                                           values.begin() + std::min(start + kernel, size)));
    }
    const Array found = conv(View(values.data(), {1, size}), View(&one, {1, 1, 1}),
                             {.pool = MaxPool{kernel, stride, pad, ceil_mode}});
    EXPECT_EQ(Tensor(found).reals(), expected)
        << size << ' ' << kernel << ' ' << stride << ' ' << pad;
  };
  const Index half = two_to(39);
  for (const Index size : {1, 2, 5}) {
    for (const Index pad : {Index{0}, half - 2, half - 1, half}) {
      for (const Index stride :
           {Index{1}, Index{2}, Index{7}, half - 3, half, half + 3, 2 * half}) {
        check(size, 2 * half, stride, pad, false);
        check(size, 2 * half, stride, pad, true);
      }
    }
  }
}

TEST(Limits, ScratchDoesNotGrowWithTheBatchOrTheImage) {
  const ScopedOptions scope({.threads = 2, .workspace_limit = two_to(50)});
  const auto scratch = [](const char* layer, Index batch, Index side) {
    return explain(concat(layer, " batch=", batch, " size=", side, 'x', side)).workspace_bytes;
  };
  for (const char* layer :
       {"conv in=3 out=64 kernel=7 stride=2 padding=3 pool=3 pool_stride=2",
        "conv in=64 out=64 kernel=3 padding=1 input=channels-last output=channels-last",
        "conv in=64 out=64 kernel=3 groups=64", "conv in=64 out=128 kernel=1",
        "conv in=4 out=4 kernel=31", "conv in=256 out=2 kernel=3",
        "conv_transpose in=64 out=32 kernel=4 stride=2 padding=1",
        "conv_transpose in=64 out=32 kernel=3 stride=2", "conv_grad_weight in=64 out=64 kernel=3",
        "conv_grad_weight in=3 out=64 kernel=7 stride=2"}) {
    // It follows the sizes until it fills the caches, and then varies with how blocks divide them.
    const std::size_t most = 2 * std::max({scratch(layer, 10, 1000), scratch(layer, 10, 3000),
                                           scratch(layer, 10, 10'000)});
    EXPECT_LE(scratch(layer, 1000, 10'000), most) << layer;
    EXPECT_LE(scratch(layer, 10, 100'000), most) << layer;
  }
  const auto bytes = [](const char* line) { return explain(line).workspace_bytes; };
  const std::size_t most = 2 * bytes("matmul m=10000 k=10000 n=10000");
  for (const char* line :
       {"matmul m=1000000 k=10000 n=10000", "matmul m=10000 k=100000 n=10000",
        "matmul m=10000 k=10000 n=1000000", "matmul batch=100 m=10000 k=10000 n=10000"})
    EXPECT_LE(bytes(line), most) << line;
  // A sum of several chains also keeps the totals of one block.
  const std::size_t most_with_totals = 2 * bytes("matmul m=3000 k=1000000 n=3000");
  for (const char* line : {"matmul m=100000 k=1000000 n=3000", "matmul m=3000 k=100000000 n=3000",
                           "matmul m=3000 k=1000000 n=100000"})
    EXPECT_LE(bytes(line), most_with_totals) << line;
}

TEST(Limits, AGraphHoldsAtMostAMillionTensors) {
  Graph graph;
  const Value x = graph.input("x", DType::float32);
  expect_refusal("the limit is 1048576", [&] { graph.add_many("Split", 1 << 20, {x}); });
  graph.add_many("Split", (1 << 20) - 2, {x});
  graph.output("y", graph.add("Neg", {x}));
  expect_refusal("the limit is 1048576", [&] { graph.add("Neg", {x}); });
  expect_refusal("the limit is 1048576", [&] { graph.constant(Tensor::scalar(1)); });
  expect_refusal("the limit is 1048576", [&] { graph.input("z", DType::float32); });
}

TEST(Limits, ANetworksTensorIsRefusedBeforeItIsAllocated) {
  const float one = 1;
  const auto tile = [&](const Dims& shape, const Dims& strides, const Integers& repeats) {
    Graph graph;
    const Value x = graph.input("x", DType::float32);
    graph.output("y", graph.add("Tile", {x, graph.constant(Tensor::of(repeats))}));
    graph.compile()({View(&one, shape, strides)});
  };
  expect_refusal("the limit is 16 GiB", [&] { tile({1, 1}, {1, 1}, {two_to(16), two_to(17)}); });
  expect_refusal("if it were not empty", [&] { tile({0, two_to(50)}, {0, 0}, {1, two_to(28)}); });
  expect_refusal("an axis can span", [&] { tile({1}, {std::numeric_limits<Index>::min()}, {1}); });
}

/// On a stack that would not hold a frame for each node.
void run_on_a_small_stack(std::function<void()> body) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  ASSERT_EQ(pthread_attr_setstacksize(&attributes, 512 << 10), 0);
  const auto start = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  pthread_t thread = {};
  ASSERT_EQ(pthread_create(&thread, &attributes, start, &body), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST(Limits, TheDepthOfAGraphTakesNoStack) {
  constexpr int depth = 4000;
  Graph graph;
  const Value x = graph.input("x", DType::int64);
  Value all = graph.add("Neg", {x});
  for (int level = 0; level < depth; ++level) all = graph.add("Concat", {all, x});
  graph.output("y", all);
  Integers expected(depth + 1, 3);
  expected[0] = -3;
  run_on_a_small_stack(
      [&] { EXPECT_EQ(graph.compile()({Tensor::of({3})})[0].integers(), expected); });
}

TEST(Limits, TheArenaDoesNotGrowWithTheDepth) {
  const Tensor x = Tensor::of(Integers(64, 1));
  const auto arena = [&](int blocks) {
    Graph graph;
    Value y = graph.input("x", DType::int64);
    for (int block = 0; block < blocks; ++block)
      y = graph.add("Sub", {graph.add("Abs", {graph.add("Neg", {y})}), y});
    graph.output("y", y);
    return graph.compile().profile({x}).arena_bytes;
  };
  EXPECT_EQ(arena(10), 3 * 64 * sizeof(Index));
  EXPECT_EQ(arena(1000), 3 * 64 * sizeof(Index));
}

}  // namespace
}  // namespace faltung
