// Each allocation of a call fails in turn. The call is then right all the same, or throws
// std::bad_alloc, and the next one is right. Under AddressSanitizer a leak fails the test too.
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <filesystem>
#include <fstream>
#include <functional>

#include "failing_allocator.hpp"
#include "faltung/faltung.h"
#include "runtime/host_threads.hpp"
#include "tensor.hpp"

namespace faltung::test {
namespace {

Array noise(const Dims& shape, Layout layout = Layout::channels_first) {
  Array array(DType::float32, shape, layout);
  Random random(array.size());
  for (float& value : array.values<float>()) value = static_cast<float>(random.value());
  return array;
}

void expect_alike(const std::string& found, const std::string& right) { ASSERT_EQ(found, right); }

/// A shortage may lead to another algorithm, which rounds in its own way.
void expect_alike(const faltung::Tensor& found, const faltung::Tensor& right) {
  ASSERT_EQ(found.shape, right.shape);
  const std::vector<double> values = found.reals();
  const std::vector<double> expected = right.reals();
  const auto close = [](double a, double b) { return std::abs(a - b) < 1e-3 * (1 + std::abs(b)); };
  ASSERT_TRUE(std::ranges::equal(values, expected, close));
}

/// Returns whether the call got as far as that request.
template <class Call, class Result>
bool survives(Failure failure, const Call& call, const Result& right) {
  SCOPED_TRACE(testing::Message() << "request " << failure.request
                                  << (failure.lasting ? " and all later ones" : ""));
  std::optional<Result> found;
  std::exception_ptr other;
  begin_failure(failure);
  try {
    found.emplace(call());
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): that is the right answer.
  } catch (...) {
    other = std::current_exception();
  }
  const bool struck = end_failure();
  EXPECT_NO_THROW(if (other) std::rethrow_exception(other));
  if (found) expect_alike(*found, right);
  expect_alike(call(), right);
  return struck;
}

template <class Call>
void fail_each_allocation(const Call& call) {
  set_warning_handler([](std::string_view /*message*/) {});
  const auto right = call();
  release_memory();
  const std::size_t mapped = mapped_bytes();
  std::size_t limit = std::size_t{1} << 28;
  for (const bool lasting : {false, true}) {
    long request = 0;
    for (bool struck = true; struck && !testing::Test::HasFailure(); ++request) {
      // With a new limit, no plan is remembered.
      const ScopedOptions scope({.threads = 2, .workspace_limit = ++limit});
      struck = survives({request, lasting}, call, right);
      release_memory();
    }
    if (testing::Test::HasFailure()) return;
    EXPECT_GT(request, 3);
  }
  EXPECT_EQ(mapped_bytes(), mapped);
}

/// It finds the cores, reads the environment and the tuning file, and starts the threads.
TEST(Allocation, OfAProcessesFirstCall) {
  const std::vector<float> ones(200 * 200, 1);
  const View square(ones.data(), {200, 200});
  const auto call = [&] {
    const float corner = matmul(square, square).at<float>({199, 199});
    return std::to_string(static_cast<int>(corner));
  };
  enum : std::uint8_t { survived, failed, unharmed };
  int status = survived;
  long request = 0;
  for (; status == survived; ++request) {
    const pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      alarm(60);
      set_warning_handler([](std::string_view /*message*/) {});
      const bool struck = survives({request, false}, call, std::string("200"));
      _exit(HasFailure() ? failed : struck ? survived : unharmed);
    }
    ASSERT_EQ(waitpid(child, &status, 0), child);
    status = WIFEXITED(status) ? WEXITSTATUS(status) : int{failed};
  }
  EXPECT_EQ(status, unharmed) << "at request " << request - 1;
  EXPECT_GT(request, 10);
}

TEST(Allocation, OfFunctions) {
  const Array x = noise({1, 16, 14, 14});
  const Array w = noise({16, 16, 3, 3});
  const Array bias = noise({16});
  fail_each_allocation([&] { return conv(x, w, {.bias = bias, .pool = MaxPool{}}); });
  fail_each_allocation([&] { return conv(x, w, {.stride = 2, .transposed = true}); });
  fail_each_allocation([&] { return matmul(x, x); });
}

TEST(Allocation, OfLargeResults) {
  const Array column = noise({600, 1});
  const Array row = noise({1, 500});
  fail_each_allocation([&] { return matmul(column, row); });
}

TEST(Allocation, OfGradients) {
  const Array x = noise({2, 8, 10, 10});
  const Array w = noise({8, 8, 3, 3});
  const ConvParams params = {.padding = 1, .padding_mode = PaddingMode::reflect};
  fail_each_allocation([&] { return conv_grad_input(x, w, x.shape(), params); });
  fail_each_allocation([&] { return conv_grad_weight(x, x, w.shape(), params); });
  fail_each_allocation([&] { return conv_grad_bias(x); });
}

TEST(Allocation, OfLayers) {
  const Array x = noise({1, 24, 10, 10}, Layout::channels_last);
  const Array w = noise({32, 24, 3, 3});
  const Array matrix = noise({50, 10});
  const std::size_t held = info().prepared_bytes;
  fail_each_allocation([&] { return Conv(w, {.bias = 0.5})(x); });
  fail_each_allocation([&] { return Linear(matrix)(x); });
  EXPECT_EQ(info().prepared_bytes, held);
}

TEST(Allocation, OfANetwork) {
  const Array image = noise({1, 4, 6, 6});
  const Array w = noise({4, 4, 3, 3});
  const auto build = [&] {
    Graph graph;
    const Value x = graph.input("x", DType::float32);
    const Value sums = graph.add("Conv", {x, graph.constant(w)}, {{"pads", Integers{1, 1, 1, 1}}});
    const Value both = graph.add("Concat", {graph.add("Relu", {sums}), x}, {{"axis", Index{1}}});
    graph.output("y", graph.add("Softmax", {both}));
    return graph.compile();
  };
  fail_each_allocation([&] { return build()({image})[0]; });
  const Model kept = build();
  fail_each_allocation([&] { return kept({image})[0]; });
}

TEST(Allocation, OfExplanationsAndErrors) {
  fail_each_allocation([] {
    return to_string(
        explain("conv in=8 out=8 size=20x20 kernel=3 padding_mode=replicate padding=1 "
                "activation=leaky_relu slope=0.1234567890123456"));
  });
  const Array x = noise({3, 4});
  fail_each_allocation([&]() -> std::string {
    try {
      return to_string(explain_matmul(x, x));
    } catch (const ValueError& error) {
      return error.what();
    }
  });
}

TEST(Allocation, OfTuningLosesNoResult) {
  const std::filesystem::path path = info().tuning_file;
  const std::string earlier =
      "Another CPU | avx2 | threads=1 accuracy=standard workspace_limit=1 | "
      "matmul f32 m=1 k=2 n=3 | gemm | gemm 1 ms";
  std::ofstream(path) << "faltung tuning 1\n" << earlier << '\n';
  fail_each_allocation([&] {
    const ScopedOptions scope({.workspace_limit = 1 << 20, .tune_seconds = 0.001});
    return tune("matmul m=2 k=2 n=2", true).problem;
  });
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  EXPECT_NE(text.str().find(earlier), std::string::npos) << text.str();
  EXPECT_FALSE(std::filesystem::exists(path.string() + ".damaged"));
}

TEST(Allocation, ABlendTakesNoneWhicheverSolverRuns) {
  const Array x = noise({2, 16, 20, 20}, Layout::channels_last);
  const Array w = noise({16, 16, 5, 5});
  const Array y = noise({2, 16, 16, 16}, Layout::channels_last);
  const Array dw = noise(w.shape());
  const Array square = noise({80, 80});
  const Array product = noise({80, 80});
  const Array scratch(DType::float32, {1 << 22});
  const ScopedLoan loan(nullptr, std::as_writable_bytes(scratch.values<float>()));
  const Blend blend = {.alpha = 0.5, .beta = 0.25};
  const auto calls = [&] {
    conv(x, w, {.activation = Activation::relu}, {.out = y, .blend = blend});
    conv_grad_weight(y, x, w.shape(), {}, {.out = dw, .blend = blend});
    conv_grad_weight(y, x, w.shape(), {}, {.out = dw, .accumulate = true});
    matmul(square, square, {}, {.out = product, .blend = blend});
  };
  for (const char* algorithm : {"auto", "winograd", "fft", "direct-pixels", "strassen"}) {
    const ScopedOptions forced({.accuracy = Accuracy::fast, .algorithm = algorithm});
    calls();  // The first call makes the plans.
    begin_failure({.request = 0, .lasting = false});
    calls();
    EXPECT_FALSE(end_failure()) << algorithm;
  }
}

TEST(Allocation, OfTheCInterfaceGivesAStatus) {
  const Array x = noise({1, 8, 10, 10});
  const Array w = noise({8, 8, 3, 3});
  const auto as_c = [](const Array& array) {
    faltung_array given = FALTUNG_ARRAY_INIT;
    given.data = array.view().data;
    given.rank = array.shape().size();
    std::ranges::copy(array.shape(), given.shape);
    std::ranges::copy(array.strides(), given.strides);
    return given;
  };
  const auto check = [](faltung_status status) {
    if (status == FALTUNG_OUT_OF_MEMORY) throw std::bad_alloc();
    if (status != FALTUNG_OK) throw status;  // NOLINT(misc-throw-by-value-catch-by-reference)
  };
  fail_each_allocation([&] {
    Array y(DType::float32, {1, 8, 8, 8});
    const std::array arrays = {as_c(x), as_c(w), as_c(y)};
    faltung_layer* layer = nullptr;
    check(faltung_conv_layer_create(&arrays[1], nullptr, &layer));
    faltung_call call = FALTUNG_CALL_INIT;
    call.alpha = 2;
    const faltung_status status = faltung_layer_run(layer, arrays.data(), &arrays[2], &call);
    faltung_layer_destroy(layer);
    check(status);
    return y;
  });
}

}  // namespace
}  // namespace faltung::test
