// A fresh emulated machine for each test, and a layer to run on it.
#pragma once

#include <dlfcn.h>

#include <algorithm>

#include "conv_trial.hpp"
#include "emulated/machine.hpp"

namespace faltung::test {

inline constexpr Location first_gpu = {Device::cuda, 0};

/// Returns the emulated machine of the library that FALTUNG_CUDA_LIBRARY names.
inline emulated::Machine& machine() {
  static emulated::Machine* const found = [] {
    gpus();
    const char* path = std::getenv("FALTUNG_CUDA_LIBRARY");  // NOLINT(concurrency-mt-unsafe)
    void* entry = dlsym(dlopen(path, RTLD_NOW), "faltung_emulated_machine");
    if (entry == nullptr) throw DeviceError("these tests need the emulated GPU library");
    return reinterpret_cast<decltype(&faltung_emulated_machine)>(entry)();
  }();
  return *found;
}

inline std::vector<std::string> warnings;

class OnEmulatedGpu : public testing::Test {
 protected:
  void SetUp() override {
    machine() = {};
    release_memory();
    warnings.clear();
    set_warning_handler([](std::string_view message) { warnings.emplace_back(message); });
  }

  void TearDown() override {
    EXPECT_EQ(machine().live_blocks, 0) << "GPU memory has leaked";
    machine() = {};
    release_memory();
    set_warning_handler(nullptr);
  }
};

/// A 3x3 layer that is wide enough for the engines.
struct Layer {
  Random random{1};
  Tensor x, w, y;
  ConvParams params = {.padding = 1};

  explicit Layer(Index batch = 4, Index size = 12, Location location = first_gpu)
      : x(DType::float32, {batch, 32, size, size}, Order::rows, random, {location, true}),
        w(DType::float32, {32, 32, 3, 3}, Order::rows, random, {location, true}),
        y(DType::float32, {batch, 32, size, size}, Order::rows, random, {location, true}) {}

  Explanation explain() const {
    return explain_conv(x.view(), w.view(), params, {.out = y.view()});
  }

  std::vector<double> run() const {
    y.clear();
    conv(x.view(), w.view(), params, {.out = y.view()});
    return y.values();
  }

  std::vector<double> run(const char* algorithm) const {
    const ScopedOptions forced({.algorithm = algorithm});
    return run();
  }

  /// Returns the result of the CPU's reference solver.
  std::vector<double> expected() const {
    const auto on_cpu = [](const Tensor& tensor) {
      MutableView view = tensor.view();
      view.location = {};
      return view;
    };
    const ScopedOptions forced({.algorithm = "reference"});
    y.clear();
    conv(on_cpu(x), on_cpu(w), params, {.out = on_cpu(y)});
    return y.values();
  }
};

/// Returns the largest absolute difference. It is infinite if the sizes differ, if there is nothing
/// to compare, or if one has a NaN where the other has none.
inline double largest_difference(const std::vector<double>& a, const std::vector<double>& b) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const auto is_nan = [](double value) { return std::isnan(value); };
  if (a.size() != b.size() || std::ranges::all_of(a, is_nan)) return infinity;
  double largest = 0;
  for (std::size_t at = 0; at < a.size(); ++at) {
    if (std::isnan(a[at]) != std::isnan(b[at])) return infinity;
    if (!std::isnan(a[at])) largest = std::max(largest, std::abs(a[at] - b[at]));
  }
  return largest;
}

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

template <class Error, class Call>
std::string message_of(const Call& call) {
  try {
    call();
  } catch (const Error& error) {
    return error.what();
  }
  return "nothing was thrown";
}

}  // namespace faltung::test
