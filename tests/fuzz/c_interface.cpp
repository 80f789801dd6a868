// Every call is explained. One whose arrays are small then runs: it fails and writes nothing, or
// agrees with the reference by whichever algorithm can take it.
#include <deque>
#include <functional>
#include <memory>

#include "c_array.hpp"

namespace faltung::fuzz {
namespace {

using Explained = std::unique_ptr<faltung_explanation, decltype(&faltung_explanation_destroy)>;
using Function = std::function<faltung_status(const faltung_array* out, const faltung_call*)>;

bool succeeds(faltung_status status) {
  if (status != FALTUNG_OK) trace(faltung_last_error());
  require(status == FALTUNG_OK || status == FALTUNG_VALUE_ERROR || status == FALTUNG_TYPE_ERROR,
          "it blames the arguments", faltung_last_error());
  return status == FALTUNG_OK;
}

void run_backwards(void* /*user*/, std::int32_t count, void (*body)(void*, std::int32_t),
                   void* job) {
  while (count > 0) body(job, --count);
}

class Trial {
 public:
  Trial(const std::uint8_t* data, std::size_t size) : c_(data, size), dtype_(c_.between(0, 3)) {
    options_.threads = c_.among({1, 2, 7, 1024});
    options_.accuracy = c_.among({"standard", "strict", "fast"});
    options_.isa = c_.among({"auto", "baseline"});
    options_.workspace_limit = c_.or_wild(c_.among({1 << 28, 1 << 16, 1 << 12, 0}));
    call_.options = &options_;
    call_.parallel_for = run_backwards;
    if (c_.one_in(4)) call_.alpha = c_.among({0.0, 1.0, -2.0});
    if (c_.one_in(4)) call_.beta = c_.among({1.0, 0.5});
  }

  void run() { c_.one_in(3) ? product() : convolution(); }

 private:
  CArray* array(Sizes shape) {
    if (c_.dare() && c_.one_in(4)) shape.resize(c_.between(0, FALTUNG_MAX_RANK), 1);
    CArray& made = arrays_.emplace_back(c_, dtype_, shape);
    if (c_.dare() && c_.one_in(2)) made.spoil(c_);
    return &made;
  }

  static Sizes shape_of(const faltung_array& array) {
    return {array.shape, array.shape + std::clamp<int>(array.rank, 0, FALTUNG_MAX_RANK)};
  }

  template <class Params>
  void choose_steps(Params& params, std::int64_t outputs) {
    if (c_.one_in(2)) params.bias = array(c_.one_in(4) ? Sizes{} : Sizes{outputs});
    params.activation = static_cast<int>(c_.or_wild(c_.between(0, FALTUNG_TANH)));
    params.slope = c_.among({0.5, -1.0, 0.0});
  }

  void choose_residual(Sizes shape) {
    for (std::int64_t& size : shape) size = c_.one_in(8) ? 1 : size;
    call_.residual = array(shape);
  }

  faltung_conv_params choose_geometry() {
    faltung_conv_params params = FALTUNG_CONV_PARAMS_INIT;
    params.groups = c_.setting(1, 18);
    params.transposed = c_.one_in(3) ? 1 : 0;
    if (params.transposed == 0) params.padding_mode = static_cast<int>(c_.setting(0, 3));
    for (int axis = 0; axis < 3; ++axis) {
      params.stride[axis] = c_.setting(1, 3);
      params.dilation[axis] = c_.setting(1, 3);
      params.padding_low[axis] = c_.setting(0, 3);
      params.padding_high[axis] = c_.setting(0, 3);
      if (params.transposed != 0 && params.stride[axis] > 1)
        params.output_padding[axis] = c_.setting(0, 1);
    }
    return params;
  }

  void choose_pool(faltung_conv_params& params) {
    params.pool_ceil_mode = c_.between(0, 1);
    for (int axis = 0; axis < 3; ++axis) {
      params.pool_kernel[axis] = c_.size(3);
      params.pool_stride[axis] = c_.setting(0, 3);
      params.pool_padding[axis] = c_.one_in(2) ? c_.or_wild(params.pool_kernel[axis] / 2) : 0;
    }
  }

  /// Whether it forms a large array between its small ones: the result before it is pooled, or the
  /// gradient of the padded input.
  static bool is_large(const faltung_array& result, const faltung_conv_params& params, bool pads) {
    const auto times = [](double count, std::int64_t size) { return count * (size + 1); };
    const auto is_wide = [](const std::int64_t* sides) {
      return *std::max_element(sides, sides + 3) > 16;
    };
    return std::accumulate(result.shape, result.shape + result.rank, 1.0, times) > 200'000 ||
           (pads && (is_wide(params.padding_low) || is_wide(params.padding_high)));
  }

  void convolution() {
    const int kind = c_.between(0, 4);  // A function, a layer, and the three gradients.
    faltung_conv_params params = choose_geometry();
    const auto all = [&](std::uint64_t each) {
      return static_cast<std::int64_t>(each * params.groups);
    };
    const std::int64_t in = c_.setting(1, 20);
    const std::int64_t out = c_.setting(1, 20);
    const bool batched = !c_.one_in(8);
    Sizes image = {all(in)};
    if (batched) image.insert(image.begin(), c_.setting(1, 3));
    Sizes kernel = params.transposed != 0 ? Sizes{all(in), out} : Sizes{all(out), in};
    for (int rank = c_.between(1, 3), axis = 0; axis < rank; ++axis) {
      image.push_back(c_.size(36 / rank));
      kernel.push_back(c_.size(4));
    }
    const CArray* x = array(image);
    const CArray* w = array(kernel);
    faltung_array y = FALTUNG_ARRAY_INIT;
    if (kind < 2) choose_steps(params, all(out));
    succeeds(faltung_conv_result(x, w, &params, &y));
    is_long_ = is_large(y, params, kind == 2 && params.padding_mode != FALTUNG_PAD_ZEROS);
    if (kind >= 2) return gradient(kind, params, x, w, array(shape_of(y)), batched ? 1 : 0);

    if (c_.one_in(4)) choose_residual(shape_of(y));
    if (c_.one_in(4)) choose_pool(params);
    if (kind == 1) return layer(faltung_conv_layer_create, w, params, x);
    succeeds(faltung_conv_result(x, w, &params, &y));
    check(y, [&](auto... rest) { return faltung_conv(x, w, &params, rest...); });
  }

  void gradient(int kind, const faltung_conv_params& params, const CArray* x, const CArray* w,
                const CArray* dy, int channel_axis) {
    if (kind == 2)
      return check(*x,
                   [&](auto... rest) { return faltung_conv_grad_input(dy, w, &params, rest...); });
    if (kind == 3)
      return check(*w,
                   [&](auto... rest) { return faltung_conv_grad_weight(dy, x, &params, rest...); });
    const auto axis = static_cast<std::int32_t>(c_.or_wild(channel_axis));
    check(*array({dy->shape[channel_axis]}),
          [&](auto... rest) { return faltung_conv_grad_bias(dy, axis, rest...); });
  }

  void product() {
    const bool is_layer = c_.one_in(3);
    const std::int64_t m = c_.size(70);
    const std::int64_t k = c_.size(250);
    const std::int64_t n = c_.size(70);
    Sizes left = c_.one_in(8) ? Sizes{k} : Sizes{m, k};
    Sizes right = is_layer ? Sizes{n, k} : c_.one_in(8) ? Sizes{k} : Sizes{k, n};
    for (int axes = c_.between(0, 2); axes > 0; --axes) {
      const std::int64_t size = c_.size(3);
      if (left.size() > 1) left.insert(left.begin(), c_.one_in(4) ? 1 : size);
      if (right.size() > 1 && !is_layer) right.insert(right.begin(), c_.one_in(4) ? 1 : size);
    }
    const CArray* a = array(left);
    const CArray* b = array(right);
    faltung_matmul_params params = FALTUNG_MATMUL_PARAMS_INIT;
    choose_steps(params, n);
    if (is_layer) return layer(faltung_linear_layer_create, b, params, a);
    faltung_array c = FALTUNG_ARRAY_INIT;
    succeeds(faltung_matmul_result(a, b, &c));
    if (c_.one_in(4)) choose_residual(shape_of(c));
    check(c, [&](auto... rest) { return faltung_matmul(a, b, &params, rest...); });
  }

  template <class Create, class Params>
  void layer(const Create& create, const CArray* weight, const Params& params, const CArray* x) {
    faltung_layer* made = nullptr;
    if (!succeeds(create(weight, &params, &made))) return;
    faltung_array y = FALTUNG_ARRAY_INIT;
    succeeds(faltung_layer_result(made, x, &y));
    check(y, [&](auto... rest) { return faltung_layer_run(made, x, rest...); });
    faltung_layer_destroy(made);
  }

  /// Null if it is refused.
  Explained explain(const CArray* out, const Function& function) const {
    faltung_explanation* made = nullptr;
    faltung_call call = call_;
    call.explain = &made;
    require(succeeds(function(out, &call)) == (made != nullptr), "just a success is explained");
    return {made, faltung_explanation_destroy};
  }

  void check(const faltung_array& like, const Function& function) {
    CArray* out = array(shape_of(like));
    const std::vector<double> before = out->values();
    const Explained explanation = explain(out, function);
    if (explanation) trace(faltung_explanation_problem(explanation.get()));
    if (is_long_) return;
    if (explanation && out->data != nullptr) choose_algorithm(explanation.get());
    if (c_.one_in(8)) lend_scratch();
    if (!succeeds(function(out, &call_))) {
      const auto lacks_data = [](const CArray& array) { return array.data == nullptr; };
      require(
          !explanation || std::ranges::any_of(arrays_, lacks_data) || call_.workspace != nullptr,
          "what is explained runs", faltung_last_error());
      return require(out->values() == before, "a failure writes nothing");
    }
    require(explanation != nullptr, "what runs is explained");
    if (out->data != nullptr) compare(*out, function, explanation.get());
  }

  void choose_algorithm(const faltung_explanation* explanation) {
    const int number = c_.between(0, 7);
    if (faltung_candidate_refusal(explanation, number) == nullptr)
      options_.algorithm = faltung_candidate_algorithm(explanation, number);
  }

  void lend_scratch() {
    scratch_.resize(c_.among({1, 64, 4096}));
    call_.workspace = scratch_.data();
    call_.workspace_bytes = scratch_.size() * sizeof(Line);
  }

  void compare(CArray& out, const Function& function, const faltung_explanation* explanation) {
    const std::string line = faltung_explanation_problem(explanation);
    const std::string algorithm = options_.algorithm != nullptr ? options_.algorithm : "auto";
    const std::vector<double> found = out.values();
    out.fill();
    options_.algorithm = line.starts_with("matmul") ? "reference-product" : "reference";
    require(succeeds(function(&out, &call_)), "the reference takes it", line);
    const std::vector<double> expected = out.values();
    // The exact results are integers before their activation, so a wrong term shows.
    const double rounding = out.dtype >= FALTUNG_FLOAT16 ? 0x1p-6 : 1e-5;
    for (std::size_t at = 0; at < found.size(); ++at) {
      if (std::abs(found[at] - expected[at]) <= 0.05 + rounding * std::abs(expected[at])) continue;
      require(false, "it agrees with the reference",
              std::string(line).append(" by ").append(algorithm));
    }
  }

  struct alignas(64) Line {
    std::byte bytes[64];
  };

  Choices c_;
  std::int32_t dtype_;
  bool is_long_ = false;
  std::deque<CArray> arrays_;
  std::vector<Line> scratch_;
  faltung_options options_ = FALTUNG_OPTIONS_INIT;
  faltung_call call_ = FALTUNG_CALL_INIT;
};

}  // namespace
}  // namespace faltung::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  faltung::fuzz::Trial(data, size).run();
  return 0;
}
