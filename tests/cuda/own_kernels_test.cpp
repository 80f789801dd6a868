// The solvers for thin, depthwise and upsampling layers, on the emulated GPU.
#include "conv_trial.hpp"

namespace faltung::test {
namespace {

constexpr Location gpu = {Device::cuda, 0};
constexpr const char* thin = "cuda-thin";
constexpr const char* depthwise = "cuda-depthwise";
constexpr const char* upsample = "cuda-upsample";

struct Axis {
  Index size;
  Index kernel;
  Index stride = 1;
  Index low = 0;
  Index high = low;
  Index dilation = 1;
};

struct Sizes {
  Index batch;
  Index groups;
  Index in;  ///< Each group has so many input channels.
  Index out;
  std::vector<Axis> axes;
  bool transposed = false;

  Geometry geometry() const {
    Geometry g = {{batch, groups * in},
                  transposed ? Dims{groups * in, out} : Dims{groups * out, in},
                  {batch, groups * out},
                  {}};
    ConvParams& p = g.params;
    p.stride = p.dilation = p.padding.low = p.padding.high = PerAxis(Dims{});
    p.groups = groups;
    p.transposed = transposed;
    for (const Axis& a : axes) {
      const Index span = (a.kernel - 1) * a.dilation + 1;
      g.input.push_back(a.size);
      g.weight.push_back(a.kernel);
      g.result.push_back(transposed ? (a.size - 1) * a.stride + span - a.low - a.high
                                    : (a.size + a.low + a.high - span + a.stride) / a.stride);
      p.stride.values.push_back(a.stride);
      p.dilation.values.push_back(a.dilation);
      p.padding.low.values.push_back(a.low);
      p.padding.high.values.push_back(a.high);
    }
    return g;
  }
};

/// Draws layers until one has a result and takes little time.
template <class DrawLayer, class DrawAxis>
Geometry draw(Random& random, const DrawLayer& draw_layer, const DrawAxis& draw_axis) {
  for (;;) {
    Sizes layer = draw_layer();
    const Index rank = random.between(1, 3);
    for (int at = 0; at < rank; ++at) {
      Axis axis = draw_axis(random.size(rank == 1 ? 3000 : rank == 2 ? 90 : 20));
      if (!random.one_in(3)) axis.low = axis.high = random.between(0, axis.kernel);
      if (random.one_in(4)) axis.high = random.between(0, axis.kernel);
      layer.axes.push_back(axis);
    }
    Geometry g = layer.geometry();
    const bool has_result = std::ranges::min(g.result) >= 1;
    if (has_result && g.outputs() < 20'000 && g.outputs() * g.terms() < 200'000) return g;
  }
}

Geometry random_thin(Random& random) {
  const auto layer = [&] {
    return Sizes{random.size(6),
                 random.one_in(4) ? 3 : 1,
                 random.between(1, 4),
                 random.one_in(2) ? 8 * random.size(9) : random.size(70),
                 {}};
  };
  return draw(random, layer, [&](Index size) {
    return Axis{.size = size,
                .kernel = random.size(8),
                .stride = random.size(3),
                .dilation = random.one_in(4) ? random.size(5) : 1};
  });
}

Geometry random_depthwise(Random& random) {
  const auto layer = [&] {
    return Sizes{random.size(3),  random.size(70), 1, random.one_in(4) ? 3 : 1, {},
                 random.one_in(3)};
  };
  return draw(random, layer, [&](Index size) {
    return Axis{.size = size,
                .kernel = random.size(33),
                .stride = random.one_in(2) ? random.size(4) : 1,
                .dilation = random.one_in(4) ? random.size(9) : 1};
  });
}

Geometry random_upsample(Random& random) {
  const auto layer = [&] {
    return Sizes{random.size(3), random.size(3), random.size(40), random.size(24), {}, true};
  };
  return draw(random, layer, [&](Index size) {
    const Index stride = random.one_in(2) ? Index{1} << random.between(0, 4) : random.size(12);
    return Axis{.size = size, .kernel = stride * random.size(3), .stride = stride};
  });
}

void try_random(const char* algorithm, Geometry (*draw_geometry)(Random&)) {
  Tally tally;
  const unsigned count = trials(100);
  for_each_seed(count, [&](Random& random, unsigned /*seed*/) {
    try_geometry(draw_geometry(random), random, tally, gpu);
  });
  EXPECT_GE(tally[algorithm], count / 3);
}

TEST(OwnKernels, RandomThinLayersMatchTheDefinition) { try_random(thin, random_thin); }
TEST(OwnKernels, RandomDepthwiseLayersMatchTheDefinition) {
  try_random(depthwise, random_depthwise);
}
TEST(OwnKernels, RandomUpsamplingLayersMatchTheDefinition) {
  try_random(upsample, random_upsample);
}

/// A layer with a bias and ReLU, on dense and aligned arrays.
class Case {
 public:
  Case(const Sizes& layer, DType dtype, Order order, std::optional<MaxPool> pool = {})
      : g_(layer.geometry()),
        x_(dtype, g_.input, order, random_, site),
        w_(dtype, g_.weight, Order::rows, random_, site),
        bias_(dtype, {g_.result[1]}, Order::rows, random_, site),
        out_(dtype, pool ? pooled_shape(g_.result, *pool) : g_.result, order, random_, site) {
    g_.params.bias = View(bias_.view());
    g_.params.activation = Activation::relu;
    g_.params.pool = pool;
  }

  Explanation explain() const { return explain_conv(x_.view(), w_.view(), g_.params, arrays()); }

  void run() const {
    out_.clear();
    conv(x_.view(), w_.view(), g_.params, arrays());
  }

  /// Only a tile that keeps the GPU busy is chosen, so the layers are large, and the oracle checks
  /// a sample of the result. All of it must be written.
  void expect_right(const char* algorithm, std::string_view variant) {
    const ScopedOptions forced({.algorithm = algorithm});
    const std::string details = explain().details;
    SCOPED_TRACE(details);
    EXPECT_NE(details.find(variant), std::string::npos) << variant;
    run();
    const DType dtype = out_.view().dtype;
    const double rounding = dtype == DType::float32   ? 0
                            : dtype == DType::float16 ? 0x1p-11
                                                      : 0x1p-8;
    const Dims& shape = out_.shape();
    EXPECT_EQ(out_.count_numbers(),
              std::accumulate(shape.begin(), shape.end(), Index{1}, std::multiplies()));
    for (Index checked = 0; checked < 200'000; checked += 40 + 2 * g_.terms()) {
      Dims at;
      for (const Index size : shape) at.push_back(random_.between(0, size - 1));
      const double expected = std::max(largest_sum_at(at) + bias_[{at[1]}], 0.0);
      ASSERT_NEAR(out_[at], expected, 1e-4 + rounding * expected);
    }
  }

  /// Puts one NaN in the middle of the input, and expects NaN in just the outputs that read it.
  void expect_contained_nan(const char* algorithm) {
    Dims middle;
    for (const Index size : g_.input) middle.push_back(size / 2);
    x_.set(middle, std::numeric_limits<double>::quiet_NaN());
    const ScopedOptions forced({.algorithm = algorithm});
    run();
    Index count = 0;
    for_each_index(out_.shape(), [&](const Dims& at) {
      const bool expected = std::isnan(largest_sum_at(at));
      count += expected ? 1 : 0;
      ASSERT_EQ(std::isnan(out_[at]), expected);
    });
    EXPECT_GT(count, 0);
  }

 private:
  static constexpr Site site = {gpu, true};

  /// Returns the sum at a position or, with a pool, the largest in its window. NaN wins.
  double largest_sum_at(const Dims& at) const {
    if (!g_.params.pool) return sum_at(g_, x_, w_, at);
    const MaxPool& pool = *g_.params.pool;
    double largest = -std::numeric_limits<double>::infinity();
    for_each_index(pool.kernel_size.values, [&](const Dims& tap) {
      Dims from = at;
      for (int axis = 0; axis < tap.size(); ++axis) {
        from[axis + 2] = at[axis + 2] * (*pool.stride)[axis] + tap[axis] - pool.padding[axis];
        if (from[axis + 2] < 0 || from[axis + 2] >= g_.result[axis + 2]) return;
      }
      const double sum = sum_at(g_, x_, w_, from);
      if (std::isnan(sum) || sum > largest) largest = sum;
    });
    return largest;
  }

  ConvArrays arrays() const { return {std::nullopt, out_.view()}; }

  Random random_{1};
  Geometry g_;
  Tensor x_, w_, bias_, out_;
};

constexpr DType f32 = DType::float32;
constexpr DType f16 = DType::float16;
constexpr DType bf16 = DType::bfloat16;
constexpr Order first = Order::rows;
constexpr Order last = Order::channels_last;

TEST(OwnKernels, ThinLayersStoreRunsAsLongAsTheirAlignmentAllows) {
  Case({20, 1, 3, 256, {{200, 3}}}, f32, first).expect_right(thin, "stores of 2");
  Case({20, 1, 3, 250, {{201, 3}}}, f32, first).expect_right(thin, "stores of 1");
  Case({64, 1, 1, 8, {{4096, 5}}}, f32, first).expect_right(thin, "stores of 4");
  const Sizes wide = {64, 1, 3, 64, {{1026, 3}}};
  Case(wide, f32, last).expect_right(thin, "8x8 sums a thread, 9 terms at a time, stores of 4");
  Case(wide, f16, first).expect_right(thin, "stores of 8");
  Case(wide, bf16, last).expect_right(thin, "stores of 8");
}

TEST(OwnKernels, OnlyPoolsThatRepeatLongSumsTakeASecondPass) {
  const MaxPool halving = {2, PerAxis(2)};
  Case({64, 1, 1, 8, {{4096, 5}}}, f32, first, halving).expect_right(thin, "x 8 filters");
  EXPECT_EQ(Case({64, 1, 1, 8, {{4096, 5}}}, f32, first, halving).explain().workspace_bytes, 0);

  const Sizes stem = {1, 1, 3, 32, {{64, 7, 2, 3}, {64, 7, 2, 3}}};
  const MaxPool overlapping = {{3, 3}, PerAxis{2, 2}, {1, 1}};
  Case(stem, f32, first, overlapping).expect_right(thin, "then pooled");
  Case(stem, f16, last, overlapping).expect_right(thin, "then pooled");
  const ScopedOptions tight({.workspace_limit = 0});
  Case(stem, f32, first, overlapping).expect_right(thin, "32 terms");
  const ScopedOptions forced({.algorithm = thin});
  EXPECT_EQ(Case(stem, f32, first, overlapping).explain().details.find("then pooled"),
            std::string::npos);
}

TEST(OwnKernels, LongSumsAreGatheredInParts) {
  Case({1, 1, 3, 64, {{60, 7, 2, 3}, {60, 7, 2, 3}}}, f32, first).expect_right(thin, "32 terms");
  Case({1, 1, 21, 21, {{5, 64, 32}, {6, 64, 32}}, true}, f32, first)
      .expect_right(upsample, "stores of 4");
  Case({1, 1, 130, 1, {{20, 256, 64}}, true}, f16, first).expect_right(upsample, "32 terms");
}

TEST(OwnKernels, DepthwiseTilesGrowWithTheLayer) {
  Case({8, 672, 1, 1, {{14, 5, 1, 2}, {14, 5, 1, 2}}}, f32, first)
      .expect_right(depthwise, "4 channels a thread");
  Case({1, 1000, 1, 1, {{1024, 4, 1, 3}}}, bf16, first).expect_right(depthwise, "1x1x");
  Case({2, 100, 1, 1, {{112, 3, 2, 1}, {112, 3, 2, 1}}}, f16, last)
      .expect_right(depthwise, "32 channels x");
  Case({2, 96, 1, 1, {{28, 3, 2, 1, 0}, {28, 3, 2, 1, 0}}, true}, f32, first)
      .expect_right(depthwise, "x56,");
  Case({1, 16, 1, 1, {{56, 31, 1, 15}, {56, 31, 1, 15}}}, f32, first)
      .expect_right(depthwise, "tiles of 1 channels");
  Case({1, 8, 1, 1, {{16, 5, 1, 2}, {40, 5, 1, 2}, {40, 5, 1, 2}}}, f32, first)
      .expect_right(depthwise, "tiles of 1 channels");
}

TEST(OwnKernels, NaNReachesOnlyTheWindowsThatHoldIt) {
  for (const Order order : {first, last}) {
    const Sizes image = {2, 1, 3, 9, {{13, 3, 1, 1}, {18, 3, 1, 1}}};
    Case(image, f32, order).expect_contained_nan(thin);
    Case(image, bf16, order, MaxPool{{3, 2}, PerAxis{2, 2}, {1, 0}}).expect_contained_nan(thin);
    Case({1, 2, 3, 2, {{5, 8, 4, 1}, {6, 16, 8, 4}}, true}, f32, order)
        .expect_contained_nan(upsample);
    for (Index kernel = 2; kernel < 16; ++kernel) {
      for (const Index stride : {1, 2}) {
        const std::vector<Axis> axes = {{5, 3, stride, 1}, {40, kernel, stride, 1}};
        Case({1, 3, 1, 1, axes}, f32, order).expect_contained_nan(depthwise);
        Case({1, 3, 1, 1, axes, true}, f32, order).expect_contained_nan(depthwise);
      }
    }
  }
}

/// Explaining reads no element, so the arrays need not exist.
Explanation explanation_for(const Sizes& layer) {
  const Geometry g = layer.geometry();
  alignas(16) static float nothing[1];
  const auto dense = [](const Dims& shape) {
    Dims strides = shape;
    Index stride = 1;
    for (int at = shape.size() - 1; at >= 0; --at)
      strides[at] = std::exchange(stride, stride * shape[at]);
    return View{nothing, f32, shape, strides, gpu};
  };
  return explain_conv(dense(g.input), dense(g.weight), g.params);
}

std::string choice_for(const Sizes& layer) { return explanation_for(layer).algorithm; }

/// Returns why an algorithm refuses the layer, or an empty string if it does not.
std::string refusal_for(const Sizes& layer, std::string_view algorithm) {
  const Explanation explanation = explanation_for(layer);
  for (const Candidate& candidate : explanation.candidates) {
    if (candidate.algorithm == algorithm) return candidate.refused.value_or("");
  }
  return "";
}

TEST(OwnKernels, TheModelGivesEachTheLayersOfItsKind) {
  const auto square = [](const Axis& axis) { return std::vector{axis, axis}; };
  EXPECT_EQ(choice_for({200, 1, 3, 256, {{200, 3}}}), thin);
  EXPECT_EQ(choice_for({64, 1, 1, 8, {{4096, 5}, {1, 1}}}), thin);
  EXPECT_EQ(choice_for({1, 1, 3, 64, square({480, 3, 1, 100})}), thin);
  EXPECT_EQ(choice_for({2, 1, 3, 64, square({224, 7, 2, 3})}), thin);
  EXPECT_EQ(choice_for({1, 144, 1, 1, square({56, 3, 1, 1})}), depthwise);
  EXPECT_EQ(choice_for({1, 96, 1, 1, square({112, 3, 2, 1})}), depthwise);
  EXPECT_EQ(choice_for({1, 672, 1, 1, square({14, 5, 1, 2})}), depthwise);
  EXPECT_EQ(choice_for({1, 128, 1, 1, square({56, 31, 1, 15})}), depthwise);
  EXPECT_EQ(choice_for({1, 8192, 1, 1, {{1024, 4, 1, 3}}}), depthwise);
  EXPECT_EQ(choice_for({8, 96, 1, 1, square({56, 7, 1, 3}), true}), depthwise);
  EXPECT_EQ(choice_for({1, 1, 21, 21, square({16, 64, 32}), true}), upsample);
  EXPECT_EQ(choice_for({1, 1, 1026, 1, {{224, 1024, 256}}, true}), upsample);
  EXPECT_TRUE(choice_for({16, 1, 256, 128, square({8, 4, 2, 1}), true}).starts_with("cudnn"));
}

TEST(OwnKernels, ArraysBeyondTheirOffsetsAreLeftToOthers) {
  const std::string reason = "fewer than 2^30 elements";
  EXPECT_TRUE(refusal_for({64, 1, 3, 64, {{1 << 20, 3}}}, thin).ends_with(reason));
  EXPECT_TRUE(refusal_for({64, 64, 1, 1, {{1 << 20, 3}}}, depthwise).ends_with(reason));
}

}  // namespace
}  // namespace faltung::test
