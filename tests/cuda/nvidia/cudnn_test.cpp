// cuDNN checks graphs, runs its heuristics and builds plans for a GPU that is only described to it.
// Nothing is launched.
#include "cuda/nvidia/cudnn.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <set>
#include <string>

#include "core/text.hpp"
#include "cuda/nvidia/conv_graph.hpp"

namespace faltung::cuda {
namespace {

constexpr std::array passes = {Pass::forward, Pass::input_gradient, Pass::weight_gradient};
constexpr std::array dtypes = {DType::float32, DType::float16, DType::bfloat16};

Target h100() {
  constexpr std::string_view json = R"({
    "deviceName": "NVIDIA H100 80GB HBM3", "deviceVer": 900, "driverVer": 13000,
    "cudaDeviceId": 0, "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1,
    "multiProcessorCount": 132, "warpSize": 32, "maxCtasPerSM": 32,
    "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048,
    "regsPerBlock": 65536, "maxRegistersPerSM": 65536,
    "maxGridSize": [2147483647, 65535, 65535], "maxBlockSize": [1024, 1024, 64],
    "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448,
    "reservedSharedMemoryPerBlock": 1024, "l2CacheSize": 52428800, "totalGlobalMem": 85029158912,
    "smClockRateKHz": 1980000, "memClockRateKHz": 2619000, "memoryBusWidth": 5120,
    "smCountOrigin": 0, "oversizedSharedMemoryPerBlock": 0})";
  return {.architecture = "sm_90",
          .properties = Descriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)
                            .set(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                                 json.size(), json.data())
                            .finalize()};
}

class Cudnn : public testing::Test {
  /// Later versions of cuDNN may need a driver after all, or a fuller description of the GPU. Only
  /// those may skip these tests.
  void SetUp() override {
    constexpr std::size_t last_known_to_need_neither = 91999;
    try {
      h100();
    } catch (const DeviceError& error) {
      if (cudnnGetVersion() <= last_known_to_need_neither) throw;
      GTEST_SKIP() << "cuDNN " << cudnnGetVersion() << " needs a GPU: " << error.what();
    }
  }
};

Window window(Index input, Index kernel, Index pad = 0, Index stride = 1, Index dilation = 1) {
  Window axis = {input, 0, kernel, stride, dilation, pad};
  axis.output = (input + 2 * pad - axis.span()) / stride + 1;
  return axis;
}

DenseConv layer(Index batch, Index groups, Index in, Index out, const Windows& axes) {
  return {Pass::forward, DType::float32, false, 16, {}, batch, groups, in, out, axes};
}

DenseConv wide_layer() { return layer(8, 1, 64, 128, {{{}, window(56, 3, 1), window(40, 3, 1)}}); }

std::vector<DenseConv> layers() {
  return {wide_layer(),
          layer(1, 1, 3, 5, {{{}, {}, window(1000, 5, 2, 2)}}),
          layer(2, 4, 8, 16, {{{}, window(20, 3, 2, 1, 2), window(17, 5, 0, 3)}}),
          layer(2, 32, 1, 1, {{{}, window(14, 3, 1), window(14, 3, 1)}}),
          layer(1, 1, 1, 1, {{{}, window(3, 3), window(1, 1)}}),
          layer(2, 1, 8, 16, {window(9, 3, 1), window(10, 2, 0, 2), window(11, 3)})};
}

std::string describe(const DenseConv& conv) {
  return concat("pass ", static_cast<int>(conv.pass), ", type ", static_cast<int>(conv.dtype),
                conv.channels_last ? ", channels last, " : ", ", conv.groups, " groups of ",
                conv.in_channels, ", width ", conv.axes[2].input, ", aligned to ", conv.alignment);
}

/// The planner needs an engine whatever its limits, and builds the first few.
void expect_engines_that_build(const DenseConv& conv) {
  SCOPED_TRACE(describe(conv));
  const std::vector<Engine> engines = cudnn_engines(conv, h100());
  EXPECT_TRUE(std::ranges::any_of(engines, [](const Engine& engine) {
    return engine.workspace_bytes == 0 && !engine.imprecise && !engine.varies && !engine.compiles;
  }));
  EXPECT_TRUE(std::ranges::is_sorted(engines, {}, &Engine::last_resort));
  std::set<std::string> names;
  for (const Engine& engine : engines) {
    EXPECT_TRUE(names.insert(engine.name).second) << engine.name;
    EXPECT_TRUE(engine.compiles || engine.build()) << engine.name;
  }
}

TEST_F(Cudnn, EveryPassTypeAndLayoutHasEnginesThatBuild) {
  for (DenseConv conv : layers()) {
    for (const Pass pass : passes) {
      for (const DType dtype : dtypes) {
        for (const bool channels_last : {false, true}) {
          conv.pass = pass;
          conv.dtype = dtype;
          conv.channels_last = channels_last;
          expect_engines_that_build(conv);
        }
      }
    }
  }
}

TEST_F(Cudnn, OperandsNeedOnlyBeAlignedToTheirElements) {
  DenseConv conv = wide_layer();
  for (const Pass pass : passes) {
    for (const DType dtype : dtypes) {
      conv.pass = pass;
      conv.dtype = dtype;
      conv.alignment = size_of(dtype);
      expect_engines_that_build(conv);
    }
  }
}

TEST_F(Cudnn, FusedStepsMatchItsFastPrecompiledEngines) {
  DenseConv conv = wide_layer();
  for (const Activation activation : {Activation::none, Activation::relu}) {
    for (const bool residual : {false, true}) {
      for (const DType dtype : dtypes) {
        for (const bool channels_last : {false, true}) {
          conv.epilogue = {BiasKind::vector, residual, activation};
          conv.dtype = dtype;
          conv.channels_last = channels_last;
          expect_engines_that_build(conv);
          const std::vector<Engine> engines = cudnn_engines(conv, h100());
          ASSERT_FALSE(engines.empty());
          EXPECT_FALSE(engines[0].last_resort || engines[0].compiles) << describe(conv);
        }
      }
    }
  }
}

TEST_F(Cudnn, FusedStepsFitEveryRankAndGrouping) {
  for (DenseConv conv : layers()) {
    conv.epilogue = {BiasKind::vector, true, Activation::relu};
    expect_engines_that_build(conv);
  }
}

TEST_F(Cudnn, TheGenericFusedEngineIsALastResort) {
  DenseConv conv = layer(1, 1, 64, 64, {{{}, window(698, 3, 1), window(698, 3, 1)}});
  conv.epilogue = {BiasKind::vector, false, Activation::relu};
  const std::vector<Engine> engines = cudnn_engines(conv, h100());
  const auto generic = std::ranges::find_if(
      engines, [](const Engine& engine) { return engine.name.starts_with("eng0"); });
  ASSERT_NE(generic, engines.end());
  EXPECT_TRUE(generic->last_resort);
  EXPECT_TRUE(generic->keeps_nan);
}

TEST_F(Cudnn, OtherStepsAreNotFused) {
  DenseConv conv = wide_layer();
  for (const Epilogue& steps : {Epilogue{BiasKind::vector, false, Activation::gelu},
                                Epilogue{BiasKind::scalar, false, Activation::none},
                                Epilogue{BiasKind::none, true, Activation::relu}}) {
    conv.epilogue = steps;
    EXPECT_TRUE(cudnn_engines(conv, h100()).empty());
  }
}

TEST_F(Cudnn, NotesTellTf32FromFloat32) {
  const std::vector<Engine> engines = cudnn_engines(wide_layer(), h100());
  ASSERT_FALSE(engines.empty());
  EXPECT_TRUE(engines[0].tensor_cores);
  EXPECT_TRUE(
      std::ranges::any_of(engines, [](const Engine& engine) { return !engine.tensor_cores; }));
}

TEST_F(Cudnn, SizesThatDoNotFitHaveNoEngines) {
  DenseConv conv = wide_layer();
  conv.axes[2].output += 1;
  EXPECT_TRUE(cudnn_engines(conv, h100()).empty());
  conv.axes[2] = window(Index{1} << 31, 3);
  EXPECT_TRUE(cudnn_engines(conv, h100()).empty());
}

TEST_F(Cudnn, OperandsCanBeBoundWithAndWithoutAWorkspace) {
  alignas(256) std::array<float, 6> memory{};
  Operands operands = {.input = &memory[1], .weight = &memory[2], .output = &memory[3]};
  EXPECT_NO_THROW(bind_operands({}, operands, nullptr));
  operands.bias = &memory[4];
  operands.residual = &memory[5];
  EXPECT_NO_THROW(bind_operands({BiasKind::vector, true, {}}, operands, memory.data()));
}

// This needs no described GPU, so it runs even where the fixture skips.
TEST(CudnnErrata, AnErratumHoldsOnlyForItsVersionsAndGpus) {
  const DenseConv volume = layers().back();
  EXPECT_TRUE(is_faulty(volume, 23, 91002, "sm_90"));
  EXPECT_FALSE(is_faulty(volume, 23, 91500, "sm_90"));
  EXPECT_FALSE(is_faulty(volume, 22, 91002, "sm_90"));
  EXPECT_FALSE(is_faulty(wide_layer(), 23, 91002, "sm_90"));
  EXPECT_TRUE(is_faulty(wide_layer(), 5, 92301, "sm_86"));
  EXPECT_FALSE(is_faulty(wide_layer(), 5, 92301, "sm_90"));
}

}  // namespace
}  // namespace faltung::cuda
