// The C interface, through the shared library.
#include <gtest/gtest.h>

#include <algorithm>
#include <fstream>
#include <iterator>
#include <limits>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "faltung/faltung.h"

namespace {

using Floats = std::vector<float>;

constexpr float nan = std::numeric_limits<float>::quiet_NaN();

/// An array with its elements.
struct Held : faltung_array {
  Floats values;

  Held(const std::vector<std::int64_t>& sizes, Floats given = {})
      : faltung_array(FALTUNG_ARRAY_INIT), values(std::move(given)) {
    std::size_t count = 1;
    for (const std::int64_t one : sizes) count *= shape[rank++] = one;
    for (std::size_t at = values.size(); at < count; ++at)
      values.push_back(static_cast<float>(at * 7 % 5) - 2);
    data = values.data();
    EXPECT_EQ(faltung_set_dense_strides(this, 0), FALTUNG_OK);
  }
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
};

void expect_error(faltung_status status, faltung_status wanted, const std::string& words) {
  EXPECT_EQ(status, wanted);
  EXPECT_NE(std::string(faltung_last_error()).find(words), std::string::npos)
      << faltung_last_error();
}

#define EXPECT_OK(call) EXPECT_EQ(call, FALTUNG_OK) << faltung_last_error()

TEST(C, AConvolutionFusesItsSteps) {
  const Held x({1, 1, 5}, {1, 2, 3, 4, 5});
  const Held w({1, 1, 2}, {1, 10});
  const Held bias({}, {-40});
  const Held residual({1}, {1});
  const Held y({1, 1, 3}, Floats(3, nan));
  faltung_conv_params params = FALTUNG_CONV_PARAMS_INIT;
  params.bias = &bias;
  params.padding_low[0] = 1;
  params.activation = FALTUNG_LEAKY_RELU;
  params.slope = 0.5;
  params.pool_kernel[0] = 2;
  params.pool_ceil_mode = 1;
  faltung_call call = FALTUNG_CALL_INIT;
  call.residual = &residual;
  EXPECT_OK(faltung_conv(&x, &w, &params, &y, &call));
  EXPECT_EQ(y.values, (Floats{-9, 4, 15}));

  faltung_array result = FALTUNG_ARRAY_INIT;
  EXPECT_OK(faltung_conv_result(&x, &w, &params, &result));
  EXPECT_EQ(result.rank, 3);
  EXPECT_EQ(result.shape[2], 3);
}

TEST(C, NegativeStridesFlipTheKernel) {
  const Held x({1, 1, 6}, {1, 2, 3, 4, 5, 6});
  Held w({1, 1, 3}, {1, 2, 3});
  w.data = &w.values[2];
  w.strides[2] = -1;
  const Held y({1, 1, 4});
  EXPECT_OK(faltung_conv(&x, &w, nullptr, &y, nullptr));
  EXPECT_EQ(y.values, (Floats{10, 16, 22, 28}));
}

TEST(C, GradientsAreBlendedIntoOut) {
  const Held x({1, 1, 3}, {1, 2, 3});
  const Held w({1, 1, 2}, {1, 10});
  const Held dy({1, 1, 2}, {1, 100});
  faltung_call call = FALTUNG_CALL_INIT;
  call.alpha = 2;
  const Held dx({1, 1, 3}, Floats(3, nan));
  EXPECT_OK(faltung_conv_grad_input(&dy, &w, nullptr, &dx, &call));
  EXPECT_EQ(dx.values, (Floats{2, 220, 2000}));

  call.beta = -1;
  const Held dw({1, 1, 2}, {1, 2});
  EXPECT_OK(faltung_conv_grad_weight(&dy, &x, nullptr, &dw, &call));
  EXPECT_EQ(dw.values, (Floats{401, 602}));

  call.alpha = call.beta = 1;
  const Held db({1}, {5});
  EXPECT_OK(faltung_conv_grad_bias(&dy, 1, &db, &call));
  EXPECT_EQ(db.values, Floats{106});

  call.alpha = 0;
  const Held spoilt({1, 1, 2}, {nan, nan});
  EXPECT_OK(faltung_conv_grad_bias(&spoilt, 1, &db, &call));
  EXPECT_EQ(db.values, Floats{106});
}

TEST(C, SixteenBitsAreBlendedToo) {
  std::uint16_t two = 0x4000;
  std::uint16_t sum = 0x3f80;  // 1.
  Held a({1, 1});
  Held c({1, 1});
  a.dtype = c.dtype = FALTUNG_BFLOAT16;
  a.data = &two;
  c.data = &sum;
  faltung_call call = FALTUNG_CALL_INIT;
  call.alpha = 0.5;
  call.beta = 6;
  EXPECT_OK(faltung_matmul(&a, &a, nullptr, &c, &call));
  EXPECT_EQ(sum, 0x4100);  // 8.
}

TEST(C, BytesGiveTheirExactSums) {
  std::array<std::uint8_t, 2> bytes = {255, 255};
  std::array<std::int8_t, 2> weights = {-128, -127};
  std::int32_t number = 25;
  std::int32_t sum = 0;
  Held x({1, 2});
  Held w({1, 2});
  Held bias({1});
  x.dtype = FALTUNG_UINT8;
  x.data = bytes.data();
  w.dtype = FALTUNG_INT8;
  w.data = weights.data();
  bias.dtype = FALTUNG_INT32;
  bias.data = &number;
  faltung_matmul_params params = FALTUNG_MATMUL_PARAMS_INIT;
  params.bias = &bias;
  faltung_layer* layer = nullptr;
  EXPECT_OK(faltung_linear_layer_create(&w, &params, &layer));
  faltung_array y = FALTUNG_ARRAY_INIT;
  EXPECT_OK(faltung_layer_result(layer, &x, &y));
  EXPECT_EQ(y.dtype, FALTUNG_INT32);
  y.data = &sum;
  EXPECT_OK(faltung_layer_run(layer, &x, &y, nullptr));
  EXPECT_EQ(sum, -65000);
  faltung_call call = FALTUNG_CALL_INIT;
  call.beta = 1;
  expect_error(faltung_layer_run(layer, &x, &y, &call), FALTUNG_VALUE_ERROR, "no alpha or beta");
  faltung_layer_destroy(layer);
}

TEST(C, ALayerKeepsItsOwnWeights) {
  Held w({2, 2}, {1, 2, 3, 4});
  const Held bias({2}, {0, -100});
  faltung_matmul_params params = FALTUNG_MATMUL_PARAMS_INIT;
  params.bias = &bias;
  params.activation = FALTUNG_RELU;
  faltung_layer* linear = nullptr;
  EXPECT_OK(faltung_linear_layer_create(&w, &params, &linear));
  const Held taps({1, 1, 2}, {1, 10});
  faltung_layer* conv = nullptr;
  EXPECT_OK(faltung_conv_layer_create(&taps, nullptr, &conv));
  w.values[0] = nan;

  const Held x({1, 2}, {1, 10});
  Held y({2});
  EXPECT_OK(faltung_layer_result(linear, &x, &y));
  EXPECT_OK(faltung_layer_run(linear, &x, &y, nullptr));
  EXPECT_EQ(y.values, (Floats{21, 0}));
  EXPECT_OK(faltung_layer_result(conv, &x, &y));
  EXPECT_OK(faltung_layer_run(conv, &x, &y, nullptr));
  EXPECT_EQ(y.values[0], 101);
  faltung_layer_destroy(linear);
  faltung_layer_destroy(conv);
  faltung_layer_destroy(nullptr);
}

TEST(C, ACallRunsOnTheCallersThreadsAndScratch) {
  const Held x({2, 32, 40, 40});
  const Held w({32, 32, 3, 3});
  const Held alone({2, 32, 38, 38});
  const Held y({2, 32, 38, 38});
  faltung_options options = FALTUNG_OPTIONS_INIT;
  options.threads = 3;
  options.accuracy = "strict";
  faltung_call call = FALTUNG_CALL_INIT;
  call.options = &options;
  EXPECT_OK(faltung_conv(&x, &w, nullptr, &alone, &call));

  struct alignas(64) Line {
    char bytes[64];
  };
  std::vector<Line> scratch(100'000);
  int most = 0;
  call.workspace = scratch.data();
  call.workspace_bytes = scratch.size() * sizeof(Line);
  call.parallel_user = &most;
  call.parallel_for = [](void* user, std::int32_t count, void (*body)(void*, std::int32_t),
                         void* job) {
    *static_cast<int*>(user) = count;
    faltung_explanation* inner = nullptr;  // Another call on this thread has its own options.
    EXPECT_OK(faltung_explain_line("conv in=32 out=32 size=40x40 kernel=3", &inner));
    EXPECT_STREQ(faltung_explanation_algorithm(inner), "winograd");
    faltung_explanation_destroy(inner);
    std::thread other(body, job, 0);
    for (std::int32_t index = count - 1; index > 0; --index) body(job, index);
    other.join();
  };
  EXPECT_OK(faltung_conv(&x, &w, nullptr, &y, &call));
  EXPECT_EQ(y.values, alone.values);
  EXPECT_TRUE(most == 2 || most == 3) << most;
  const auto is_used = [](const Line& line) { return line.bytes[3] != 0; };
  EXPECT_TRUE(std::any_of(scratch.begin(), scratch.end(), is_used));

  faltung_explanation* explanation = nullptr;
  call.explain = &explanation;
  EXPECT_OK(faltung_conv(&x, &w, nullptr, &y, &call));
  EXPECT_EQ(faltung_explanation_threads(explanation), most);
  const std::size_t wanted = faltung_explanation_workspace_bytes(explanation);
  const std::string best = faltung_explanation_text(explanation);
  faltung_explanation_destroy(explanation);
  call.workspace_bytes = wanted;
  EXPECT_OK(faltung_conv(&x, &w, nullptr, &y, &call));
  EXPECT_EQ(faltung_explanation_text(explanation), best);
  faltung_explanation_destroy(explanation);

  std::fill(scratch.begin(), scratch.end(), Line{});
  call.explain = nullptr;
  call.workspace_bytes = wanted / 8 / sizeof(Line) * sizeof(Line);
  EXPECT_OK(faltung_conv(&x, &w, nullptr, &y, &call));
  EXPECT_EQ(y.values, alone.values);
  EXPECT_TRUE(
      std::none_of(scratch.begin() + call.workspace_bytes / sizeof(Line), scratch.end(), is_used));
}

TEST(C, AnExplanationListsEveryCandidate) {
  faltung_explanation* explanation = nullptr;
  EXPECT_OK(faltung_explain_line("matmul m=100 k=100 n=100", &explanation));
  EXPECT_STREQ(faltung_explanation_problem(explanation), "matmul f32 m=100 k=100 n=100");
  EXPECT_STREQ(faltung_explanation_algorithm(explanation),
               faltung_candidate_algorithm(explanation, 0));
  const std::int32_t count = faltung_explanation_candidate_count(explanation);
  EXPECT_EQ(faltung_candidate_refusal(explanation, 0), nullptr);
  EXPECT_NE(faltung_candidate_refusal(explanation, count - 1), nullptr);
  EXPECT_EQ(faltung_candidate_algorithm(explanation, count), nullptr);
  faltung_explanation_destroy(explanation);
}

TEST(C, TheLineOfAGradientParsesBack) {
  Held dy({2, 3, 4});
  dy.strides[0] = dy.strides[2] = 0;  // As the gradient of a sum is.
  const Held db({3});
  faltung_explanation* first = nullptr;
  faltung_call call = FALTUNG_CALL_INIT;
  call.explain = &first;
  EXPECT_OK(faltung_conv_grad_bias(&dy, 1, &db, &call));
  faltung_explanation* second = nullptr;
  EXPECT_OK(faltung_explain_line(faltung_explanation_problem(first), &second));
  EXPECT_STREQ(faltung_explanation_text(second), faltung_explanation_text(first));
  faltung_explanation_destroy(first);
  faltung_explanation_destroy(second);
}

TEST(C, OptionsHoldForTheProcess) {
  faltung_options options = FALTUNG_OPTIONS_INIT;
  options.threads = 5;
  EXPECT_OK(faltung_configure(&options));
  options.threads = 7;
  options.algorithm = "guess";
  expect_error(faltung_configure(&options), FALTUNG_VALUE_ERROR, "'guess'");
  std::int32_t threads = 0;
  EXPECT_OK(faltung_get_num_threads(&threads));
  EXPECT_EQ(threads, 5);
}

TEST(C, AnErrorNamesItsCauseAndWritesNothing) {
  Held x({1, 1, 3});
  const Held w({1, 1, 2});
  Held y({1, 1, 2}, {7, 7});
  faltung_conv_params params = FALTUNG_CONV_PARAMS_INIT;
  faltung_call call = FALTUNG_CALL_INIT;
  const auto conv = [&] { return faltung_conv(&x, &w, &params, &y, &call); };
  const auto expect_refusal = [&](auto& field, auto value, const char* words) {
    const auto before = std::exchange(field, value);
    expect_error(conv(), FALTUNG_VALUE_ERROR, words);
    field = before;
  };
  for (const double beta : {0, 2}) {
    call.beta = beta;
    expect_refusal(params.stride[0], 0, "stride is 0");
    expect_refusal(params.activation, 99, "activation is 99");
    expect_refusal(params.tag, 0, "params has the tag 0");
    expect_refusal(call.tag, sizeof call, "start the struct from");
    expect_refusal(x.strides[0], faltung_array(FALTUNG_ARRAY_INIT).strides[0],
                   "input has no strides");
    expect_refusal(x.rank, 13, "input has the rank 13");
    expect_refusal(x.dtype, -1, "dtype is -1");
    expect_refusal(x.data, nullptr, "input has the shape (1, 1, 3) but its pointer is null");
    expect_refusal(x.strides[2], std::numeric_limits<std::int64_t>::min(), "are too large");
    expect_refusal(y.data, nullptr, "pointer is null");
    expect_refusal(y.shape[2], 1, "out has the shape");
    expect_refusal(call.workspace_bytes, 64, "workspace is NULL");
  }
  expect_error(faltung_conv(nullptr, &w, nullptr, &y, nullptr), FALTUNG_VALUE_ERROR,
               "input is NULL");
  expect_error(faltung_layer_run(nullptr, &x, &y, nullptr), FALTUNG_VALUE_ERROR, "layer is NULL");
  Held absent({1, 1, 2});
  absent.data = nullptr;
  expect_error(faltung_conv_grad_weight(&absent, &x, nullptr, &y, nullptr), FALTUNG_VALUE_ERROR,
               "grad_output has the shape (1, 1, 2) but its pointer is null");
  x.dtype = FALTUNG_FLOAT16;
  expect_error(conv(), FALTUNG_TYPE_ERROR, "float16");
  EXPECT_EQ(y.values, (Floats{7, 7}));

  Held vast({1, 1});
  vast.shape[0] = std::int64_t{1} << 50;
  vast.strides[0] = 0;
  faltung_layer* layer = nullptr;
  expect_error(faltung_linear_layer_create(&vast, nullptr, &layer), FALTUNG_OUT_OF_MEMORY, "");
  EXPECT_EQ(layer, nullptr);
  vast.shape[0] = 1;
  vast.data = nullptr;
  expect_error(faltung_linear_layer_create(&vast, nullptr, &layer), FALTUNG_VALUE_ERROR,
               "weight has the shape (1, 1) but its pointer is null");
}

TEST(C, EachThreadHasItsOwnMessage) {
  expect_error(faltung_get_num_threads(nullptr), FALTUNG_VALUE_ERROR, "threads is NULL");
  std::thread([] {
    EXPECT_STREQ(faltung_last_error(), "");
    expect_error(faltung_configure(nullptr), FALTUNG_VALUE_ERROR, "options is NULL");
  }).join();
  EXPECT_STREQ(faltung_last_error(), "threads is NULL");
}

TEST(C, AStructOfALaterReleaseServesUnlessItsNewFieldsAreSet) {
  struct {
    faltung_options known = FALTUNG_OPTIONS_INIT;
    std::int64_t later = 0;
  } options;
  options.known.tag = FALTUNG_TAG(options);
  EXPECT_OK(faltung_configure(&options.known));
  options.later = 1;
  expect_error(faltung_configure(&options.known), FALTUNG_VALUE_ERROR, "does not have yet");
}

// Programs that were compiled against a release depend on these.
static_assert(offsetof(faltung_array, strides) == 120 && offsetof(faltung_options, isa) == 48 &&
              offsetof(faltung_call, explain) == 72 &&
              offsetof(faltung_conv_params, slope) == 160 &&
              offsetof(faltung_conv_params, pool_padding) == 216 &&
              offsetof(faltung_matmul_params, slope) == 24);

/// The model of tests/models/small.txt, with its inputs.
Floats output_of(const faltung_stream* stream) {
  faltung_array found = FALTUNG_ARRAY_INIT;
  EXPECT_OK(faltung_stream_output(stream, 0, &found));
  const auto* first = static_cast<float*>(found.data);
  return {first, first + found.shape[0] * found.shape[1]};
}

TEST(C, AStreamKeepsItsHistoryAndACopyItsOwn) {
  const Held w({1, 1, 3}, {1, 10, 100});
  const Held x({1, 2}, {1, 2});
  const faltung_array* const chunk = &x;
  faltung_conv_params params = FALTUNG_CONV_PARAMS_INIT;
  params.padding_low[0] = params.padding_high[0] = 1;
  faltung_layer* layer = nullptr;
  faltung_stream* stream = nullptr;
  faltung_stream* copy = nullptr;
  EXPECT_OK(faltung_conv_layer_create(&w, &params, &layer));
  EXPECT_OK(faltung_layer_stream(layer, -1, nullptr, &stream));
  faltung_layer_destroy(layer);
  std::int64_t delay = 0;
  EXPECT_OK(faltung_stream_delay(stream, &delay));
  EXPECT_EQ(delay, 1);
  EXPECT_OK(faltung_stream_run(stream, &chunk, 1));
  EXPECT_EQ(output_of(stream), (Floats{210}));
  EXPECT_OK(faltung_stream_copy(stream, &copy));
  expect_error(faltung_stream_run(stream, &chunk, 2), FALTUNG_VALUE_ERROR, "takes 1 input");
  EXPECT_OK(faltung_stream_run(stream, &chunk, 1));
  EXPECT_EQ(output_of(stream), (Floats{121, 212}));
  faltung_stream_destroy(stream);
  EXPECT_OK(faltung_stream_flush(copy));
  EXPECT_EQ(output_of(copy), (Floats{21}));
  faltung_stream_destroy(copy);
  expect_error(faltung_stream_reset(nullptr), FALTUNG_VALUE_ERROR, "stream is NULL");
}

class CModel : public testing::Test {
 protected:
  CModel() {
    EXPECT_OK(faltung_model_load(path, &model));
    least.data = &bound;
    least.dtype = FALTUNG_INT64;
  }
  ~CModel() override { faltung_model_destroy(model); }

  void expect_results(const faltung_model* which) const {
    faltung_outputs* outputs = nullptr;
    EXPECT_OK(faltung_model_run(which, inputs.data(), 2, nullptr, &outputs));
    faltung_array found = FALTUNG_ARRAY_INIT;
    EXPECT_OK(faltung_outputs_get(outputs, 0, &found));
    const auto* maps = static_cast<float*>(found.data);
    EXPECT_EQ(Floats(maps, maps + 4), (Floats{0, 4, 15, 2}));
    EXPECT_OK(faltung_outputs_get(outputs, 1, &found));
    EXPECT_EQ(found.dtype, FALTUNG_INT64);
    const auto* places = static_cast<std::int64_t*>(found.data);
    EXPECT_EQ(std::vector(places, places + found.shape[1]), (std::vector<std::int64_t>{1, 2}));
    expect_error(faltung_outputs_get(outputs, 2, &found), FALTUNG_VALUE_ERROR, "no output 2");
    faltung_outputs_destroy(outputs);
  }

  static constexpr const char* path = FALTUNG_TEST_MODELS "/small.onnx";
  faltung_model* model = nullptr;
  const Held image{{1, 2, 1, 2}, {1, 2, 3, -1}};
  std::int64_t bound = 3;
  faltung_array least = FALTUNG_ARRAY_INIT;
  std::vector<const faltung_array*> inputs = {&image, &least};
};

TEST_F(CModel, TellsWhatItsFileDeclares) {
  EXPECT_EQ(faltung_model_input_count(model), 2);
  EXPECT_EQ(faltung_model_output_count(model), 2);
  EXPECT_STREQ(faltung_model_input_name(model, 1), "least");
  EXPECT_STREQ(faltung_model_output_name(model, 0), "maps");
  EXPECT_EQ(faltung_model_output_name(model, 2), nullptr);
  faltung_array declared = FALTUNG_ARRAY_INIT;
  EXPECT_OK(faltung_model_input(model, 0, &declared));
  EXPECT_EQ(std::vector(declared.shape, declared.shape + declared.rank),
            (std::vector<std::int64_t>{1, 2, FALTUNG_ANY, FALTUNG_ANY}));
  EXPECT_OK(faltung_model_output(model, 1, &declared));
  EXPECT_EQ(declared.dtype, FALTUNG_INT64);
}

TEST_F(CModel, RunsOnSeveralThreadsAtOnce) {
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int run = 0; run < 20; ++run) expect_results(model);
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST_F(CModel, LoadsFromBytes) {
  std::ifstream file(path, std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  faltung_model* other = nullptr;
  expect_error(faltung_model_load_bytes(bytes.data(), bytes.size() - 9, &other),
               FALTUNG_VALUE_ERROR, "truncated");
  EXPECT_OK(faltung_model_load_bytes(bytes.data(), bytes.size(), &other));
  expect_results(other);
  faltung_model_destroy(other);
}

TEST_F(CModel, TakesAnotherShapeOnTheCallersWord) {
  faltung_model* fixed = nullptr;
  EXPECT_OK(faltung_model_with_shape(model, "image", 4, image.shape, &fixed));
  faltung_array declared = FALTUNG_ARRAY_INIT;
  EXPECT_OK(faltung_model_input(fixed, 0, &declared));
  declared.data = image.data;
  inputs[0] = &declared;
  expect_results(fixed);
  faltung_model_destroy(fixed);
}

TEST_F(CModel, HasAProfile) {
  faltung_profile* profile = nullptr;
  EXPECT_OK(faltung_model_profile(model, inputs.data(), 2, nullptr, &profile));
  EXPECT_STREQ(faltung_step_name(profile, 0), "sums");
  EXPECT_STREQ(faltung_step_operators(profile, 0), "Conv+Relu");
  EXPECT_STRNE(faltung_step_algorithm(profile, 0), "");
  EXPECT_STRNE(faltung_step_problem(profile, 0), "");
  EXPECT_EQ(faltung_step_flops(profile, 0), 16);
  EXPECT_GT(faltung_step_seconds(profile, 0), 0);
  EXPECT_STREQ(faltung_step_operators(profile, faltung_profile_step_count(profile) - 1), "NonZero");
  faltung_profile_destroy(profile);
}

TEST_F(CModel, StreamsUnlessANodeNeedsTheWholeSignal) {
  faltung_stream* stream = nullptr;
  expect_error(faltung_model_stream(model, -1, nullptr, &stream), FALTUNG_VALUE_ERROR, "NonZero");
  faltung_model* means = nullptr;
  EXPECT_OK(faltung_model_load(FALTUNG_TEST_MODELS "/scores.onnx", &means));
  EXPECT_OK(faltung_model_stream(means, 0, nullptr, &stream));
  faltung_model_destroy(means);
  const Held frame({1, 3, 1, 2}, {1, 3, 5, 7, 0, 2});
  const faltung_array* const chunk = &frame;
  EXPECT_OK(faltung_stream_run(stream, &chunk, 1));
  EXPECT_EQ(output_of(stream), (Floats{2, 6, 1}));
  faltung_stream_destroy(stream);
}

TEST_F(CModel, RefusesWhatItCannotTake) {
  faltung_model* other = nullptr;
  expect_error(faltung_model_load("absent.onnx", &other), FALTUNG_FILE_ERROR, "absent.onnx");
  faltung_outputs* outputs = nullptr;
  expect_error(faltung_model_run(model, inputs.data(), 1, nullptr, &outputs), FALTUNG_VALUE_ERROR,
               "takes 2 inputs");
  faltung_call call = FALTUNG_CALL_INIT;
  call.beta = 1;
  expect_error(faltung_model_run(model, inputs.data(), 2, &call, &outputs), FALTUNG_VALUE_ERROR,
               "beta");
  least.dtype = FALTUNG_INT32;
  expect_error(faltung_model_run(model, inputs.data(), 2, nullptr, &outputs), FALTUNG_TYPE_ERROR,
               "int64");
  EXPECT_EQ(outputs, nullptr);
}

}  // namespace
