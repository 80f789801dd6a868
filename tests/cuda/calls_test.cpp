// What a call on a GPU borrows from its caller, when it waits, and what it refuses.
#include <fstream>

#include "fixture.hpp"

namespace faltung::test {
namespace {

using Calls = OnEmulatedGpu;

TEST_F(Calls, RunOnTheCallersStreamAndGpuWithoutWaiting) {
  int stream = 0;
  const Layer second(2, 8, {Device::cuda, 1});
  {
    const ScopedStream scope(&stream);
    second.run();
    EXPECT_EQ(machine().last_stream, &stream);
    EXPECT_EQ(machine().last_gpu, 1);
    EXPECT_EQ(second.explain().device, "cuda:1");
  }
  Layer(2, 8).run();
  EXPECT_EQ(machine().last_stream, nullptr);
  EXPECT_EQ(machine().last_gpu, 0);
  EXPECT_EQ(machine().waits, 0);
}

TEST_F(Calls, TakeAllMemoryFromTheCallersAllocator) {
  struct Counting final : GpuAllocator {
    int blocks = 0;
    std::shared_ptr<void> allocate(const View& like) override {
      ++blocks;
      const Index count = std::accumulate(like.shape.begin(), like.shape.end(), size_of(like.dtype),
                                          std::multiplies());
      constexpr std::align_val_t alignment{256};
      return {::operator new(count, alignment),
              [](void* block) { ::operator delete(block, alignment); }};
    }
  } allocator;
  machine().largest_block = 0;
  const ScopedStream scope(nullptr, &allocator);
  const ScopedOptions forced({.algorithm = "cudnn"});
  const Layer given;
  const Array result = Conv(given.w.view(), given.params)(given.x.view());
  EXPECT_EQ(allocator.blocks, 3);  // They hold the layer's weight, the result and the workspace.
  EXPECT_EQ(result.view().location, first_gpu);
  EXPECT_TRUE(warnings.empty());
}

TEST_F(Calls, AreTunedIntoTheSameFileButNeverInACapture) {
  const std::string file = info().tuning_file;
  const Layer layer(1, 6);
  const ScopedOptions tuned({.workspace_limit = 12'345'678, .tune = true, .tune_seconds = 30});
  machine().capturing = 1;
  layer.run();
  EXPECT_EQ(layer.explain().basis, "model");

  machine().capturing = 0;
  EXPECT_LT(largest_difference(layer.run(), layer.expected()), 1e-4);
  const Explanation choice = layer.explain();
  EXPECT_EQ(choice.basis, "tuning");
  const std::string text(std::istreambuf_iterator<char>(std::ifstream(file).rdbuf()), {});
  EXPECT_TRUE(contains(
      text,
      "\nEmulated GPU | made-up engines | threads=1 accuracy=standard workspace_limit=12345678 | " +
          choice.problem + " | " + choice.algorithm + " | "))
      << text;

  machine().waits = 0;
  layer.run();
  EXPECT_EQ(machine().waits, 0);
}

TEST_F(Calls, HaveALineThatNamesTheDevice) {
  const Explanation choice = Layer().explain();
  EXPECT_EQ(choice.problem,
            "conv f32 device=cuda batch=4 in=32 out=32 size=12x12 kernel=3x3 padding=1");
  EXPECT_EQ(to_string(explain(choice.problem)), to_string(choice));
  EXPECT_TRUE(contains(to_string(choice), " on cuda:0 (host), "));
}

TEST_F(Calls, TakeNoTimeOverAPoolsPadding) {
  Layer layer(1, 3);
  const std::vector<double> sums = layer.expected();
  layer.params.pool = MaxPool{.kernel_size = Index{1} << 40, .padding = Index{1} << 39};
  for (const char* algorithm : {"cudnn", "reference"}) {
    const ScopedOptions forced({.algorithm = algorithm});
    const Array largest = conv(layer.x.view(), layer.w.view(), layer.params);
    EXPECT_NEAR(*static_cast<const float*>(largest.view().data),
                *std::max_element(sums.begin(), sums.begin() + 9), 1e-4);
  }
}

TEST_F(Calls, SayWhatIsWrong) {
  const Layer layer(1, 4);
  const auto with = [&](Location of_input, Location of_weight, DType dtype = DType::float32) {
    return [=] {
      explain_conv({nullptr, dtype, {1, 1, 4}, {4, 4, 1}, of_input},
                   {nullptr, dtype, {1, 1, 1}, {1, 1, 1}, of_weight});
    };
  };
  EXPECT_EQ(message_of<ValueError>(with(first_gpu, {})),
            "input is on cuda:0 but weight is on cpu; all must be on one device");
  EXPECT_EQ(message_of<ValueError>(with(first_gpu, {Device::cuda, 1})),
            "input is on cuda:0 but weight is on cuda:1; all must be on one device");
  EXPECT_EQ(message_of<ValueError>(with({Device::cuda, 2}, {Device::cuda, 2})),
            "an array is on cuda:2; the last GPU is cuda:1");
  EXPECT_EQ(message_of<TypeError>(with(first_gpu, first_gpu, DType::float64)),
            "input is float64; on a GPU it must be float32, float16 or bfloat16");
  EXPECT_TRUE(
      contains(message_of<ValueError>([&] { Array::copy_of(layer.x.view()).values<float>(); }),
               "cannot reach"));
  EXPECT_TRUE(contains(message_of<ValueError>([&] { faltung::Tensor{View(layer.x.view())}; }),
                       "networks run only on the cpu"));

  machine().largest_block = 0;
  EXPECT_TRUE(contains(message_of<std::bad_alloc>([&] { conv(layer.x.view(), layer.w.view()); }),
                       "an array of the shape (1, 32, 2, 2) on cuda:0"));
  machine().has_driver = 0;
  EXPECT_EQ(message_of<DeviceError>([&] { layer.run(); }), "there is no NVIDIA driver");
}

}  // namespace
}  // namespace faltung::test
