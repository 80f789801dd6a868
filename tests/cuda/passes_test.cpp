// The kernels that run before and after a vendor's engine.
#include "core/gpu_library.hpp"
#include "fixture.hpp"

namespace faltung::test {
namespace {

const GpuLibrary& library() {
  machine();
  const char* path = std::getenv("FALTUNG_CUDA_LIBRARY");  // NOLINT(concurrency-mt-unsafe)
  void* entry = dlsym(dlopen(path, RTLD_NOW), "faltung_gpu_library");
  return *reinterpret_cast<decltype(&faltung_gpu_library)>(entry)();
}

void expect_copied(const Tensor& from, const Tensor& to) {
  to.clear();
  library().copy(from.view(), to.view(), nullptr);
  const std::vector<double> expected = from.values();
  ASSERT_TRUE(to.values() == expected);
  ASSERT_EQ(to.count_numbers(), std::ssize(expected)) << "a gap was written";
}

TEST(GpuMap, CopiesBetweenAnyTwoLayouts) {
  for_each_seed(trials(400), [](Random& random, unsigned /*seed*/) {
    Dims shape;
    Index room = 8000;
    for (Index rank = random.between(0, random.one_in(9) ? max_rank : 4); rank > 0; --rank) {
      shape.push_back(random.size(std::min<Index>(room, 150)));
      room /= shape[shape.size() - 1];
    }
    const DType dtype = random_dtype(random, first_gpu);
    const auto draw = [&] {
      const auto order = static_cast<Order>(random.between(0, 3));
      return Tensor(dtype, shape, order, random, random_site(random, first_gpu));
    };
    const Tensor from = draw();
    expect_copied(from, draw());
  });
}

TEST(GpuMap, TurnsWholeTilesAndTheirTails) {
  Random random(1);
  for (const DType dtype : {DType::float32, DType::bfloat16}) {
    for (const Dims& shape : {Dims{2, 64, 128}, Dims{2, 72, 80}, Dims{1, 65, 129}, Dims{2, 8, 600},
                              Dims{1, 301, 9}, Dims{2, 3, 999}}) {
      SCOPED_TRACE(std::to_string(shape[1]) + " channels");
      const Tensor planar(dtype, shape, Order::rows, random, {first_gpu, true});
      const Tensor packed(dtype, shape, Order::channels_last, random, {first_gpu, true});
      expect_copied(planar, packed);
      expect_copied(packed, planar);
    }
  }
}

TEST(GpuMap, AddsABroadcastArrayInPlace) {
  for_each_seed(24, [](Random& random, unsigned seed) {
    const Dims shape = {3, 20, 37};
    const Tensor terms(DType::float32, shape, random_order(random, Order::rows), random,
                       {first_gpu});
    const Tensor sums(DType::float32, shape, static_cast<Order>(seed % 4), random, {first_gpu});
    const auto still = static_cast<int>(seed % 3);
    View broadcast = terms.view();
    broadcast.strides[still] = 0;
    std::vector<double> expected;
    for_each_index(shape, [&](const Dims& at) {
      Dims from = at;
      from[still] = 0;
      expected.push_back(static_cast<float>(sums[at] + terms[from]));
    });
    library().add(broadcast, sums.view(), nullptr);
    EXPECT_TRUE(sums.values() == expected);
  });
}

TEST(GpuMap, KeepsTheSignOfZero) {
  Random random(1);
  const Tensor from(DType::float16, {9, 50}, Order::rows, random, {first_gpu});
  for (const Order order : {Order::rows, Order::columns}) {
    const Tensor to(DType::float16, {9, 50}, order, random, {first_gpu});
    for (const float zero : {0.F, -0.F}) {
      library().fill(zero, from.view(), nullptr);
      library().copy(from.view(), to.view(), nullptr);
      for (const double value : to.values())
        ASSERT_TRUE(value == 0 && std::signbit(value) == std::signbit(zero));
    }
  }
}

TEST(GpuKernels, ReachElementsMoreThan32BitsApart) {
  constexpr Index far = (Index{1} << 32) + 8;
  constexpr Index width = 40;
  constexpr std::size_t bytes = (far + 2 * width) * sizeof(float);
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) GTEST_SKIP() << "there is not enough address space";
  const std::shared_ptr<void> owner(pages, [](void* start) { munmap(start, bytes); });
  auto* data = static_cast<float*>(pages);
  const MutableView x(data, DType::float32, {2, 1, width}, {far, 0, 1}, first_gpu);
  const MutableView y(data + width, DType::float32, x.shape, x.strides, first_gpu);
  const auto first_of = [](const Array& result) {
    return *static_cast<const float*>(result.view().data);
  };

  library().fill(1, x, nullptr);
  data[far + 1] = 5;
  library().copy(x, y, nullptr);
  EXPECT_EQ(data[far + width + 1], 5);
  const View filter(data, DType::float32, {1, 2, width}, {0, far, 1}, first_gpu);
  {
    const ScopedOptions forced({.algorithm = "reference"});
    EXPECT_EQ(first_of(conv(filter, filter)), 2 * width + 24);
  }
  for (const char* algorithm : {"reference", "cuda-reduction"}) {
    const ScopedOptions forced({.algorithm = algorithm});
    EXPECT_EQ(first_of(conv_grad_weight(y, x, {1, 1, 1})), 2 * width + 24) << algorithm;
    EXPECT_EQ(first_of(conv_grad_bias(y, 1)), 2 * width + 4) << algorithm;
  }
}

/// The made-up Winograd engine turns its whole result into NaN if one sum is not finite.
TEST(GpuFinish, FormsTheSumsThatATransformSpoiltAnew) {
  const ScopedOptions forced({.accuracy = Accuracy::fast, .algorithm = "cudnn-2"});
  for (const double odd : {std::numeric_limits<double>::quiet_NaN(), HUGE_VAL}) {
    for (const Activation::Kind activation : {Activation::none, Activation::relu}) {
      Layer layer(2, 6);
      layer.params.activation = activation;
      layer.x.set({1, 20, 3, 4}, odd);
      ASSERT_TRUE(contains(layer.explain().details, "winograd")) << layer.explain().details;
      const std::vector<double> found = layer.run();
      const std::vector<double> expected = layer.expected();
      ASSERT_FALSE(std::ranges::all_of(expected, [](double v) { return std::isfinite(v); }));
      for (std::size_t at = 0; at < found.size(); ++at) {
        const bool same =
            std::isnan(expected[at]) ? std::isnan(found[at]) : found[at] == expected[at];
        ASSERT_TRUE(same || std::abs(found[at] - expected[at]) < 1e-4) << "element " << at;
      }
    }
  }
}

TEST(GpuFinish, PoolsAfterTheRepairAndPassesNanOn) {
  const ScopedOptions forced({.accuracy = Accuracy::fast, .algorithm = "cudnn-2"});
  Layer layer(2, 6);
  layer.params.pool = MaxPool{.kernel_size = 3, .stride = 1, .padding = 1};
  layer.params.bias = 0.5;
  layer.x.set({1, 20, 0, 0}, std::numeric_limits<double>::quiet_NaN());
  ASSERT_TRUE(contains(layer.explain().details, "winograd")) << layer.explain().details;
  for (const Activation::Kind activation : {Activation::relu, Activation::gelu}) {
    layer.params.activation = activation;
    const std::vector<double> expected = layer.expected();
    EXPECT_EQ(std::ranges::count_if(expected, [](double v) { return std::isnan(v); }), 32 * 9);
    EXPECT_LT(largest_difference(layer.run(), expected), 1e-4);
  }
}

TEST(GpuFinish, PadsAndPoolsWholeStripsOfChannels) {
  Tally tally;
  const ConvParams params = {.padding = 1,
                             .padding_mode = PaddingMode::circular,
                             .pool = MaxPool{.stride = 2, .padding = 1, .ceil_mode = true}};
  for_each_seed(12, [&](Random& random, unsigned /*seed*/) {
    Geometry g = {{2, 8, 7, 6}, {40, 8, 3, 3}, {2, 40, 7, 6}, params};
    g.params.pool->kernel_size = PerAxis(Dims{3, random.between(2, 4)});
    try_geometry(g, random, tally, first_gpu);
  });
  EXPECT_GT(tally["cudnn"], 0);
}

}  // namespace
}  // namespace faltung::test
