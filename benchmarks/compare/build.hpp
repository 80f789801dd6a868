// One build of libfaltung, loaded beside another, and a problem's call through its C interface.
#pragma once

#include <dlfcn.h>
#include <unistd.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <random>

#include "api/parse_problem.hpp"
#include "core/text.hpp"
#include "faltung/faltung.h"

/// Finds a function of faltung.h in a Build.
#define FALTUNG_FIND(build, function) (build).find<decltype(function)>(#function)

namespace faltung::compare {

/// The library exports only its C interface, so two builds share no symbol.
class Build {
 public:
  /// Loads a copy of the library, so that each Build has an address and threads of its own.
  explicit Build(const std::string& path) {
    static int copies = 0;
    const std::filesystem::path copy =
        std::filesystem::temp_directory_path() / concat("faltung-", getpid(), '-', ++copies);
    std::filesystem::copy_file(path, copy);
    handle_ = dlopen(copy.c_str(), RTLD_NOW | RTLD_LOCAL);
    std::filesystem::remove(copy);
    if (handle_ == nullptr) fail(dlerror());  // NOLINT(concurrency-mt-unsafe)
  }

  template <class Function>
  Function* find(const char* name) const {
    void* const address = dlsym(handle_, name);
    if (address == nullptr) fail("a library lacks the function ", name);
    return reinterpret_cast<Function*>(address);
  }

  void check(faltung_status status) const {
    if (status != FALTUNG_OK) fail(FALTUNG_FIND(*this, faltung_last_error)());
  }

 private:
  void* handle_;
};

/// The arrays of a problem, filled with noise. Both builds work on the same ones, since where an
/// array lies can change a time by more than the builds do.
class Workload {
 public:
  explicit Workload(std::string_view line) {
    std::visit([&](const auto& call) { read(call); }, parse_problem(line));
    const Array scratch(DType::float32, {scratch_bytes / 4});
    arrays_.push_back(scratch);
    call_.workspace = scratch.view().data;
    call_.workspace_bytes = scratch_bytes;
  }
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;

  /// Returns a function that makes the call with this build. A layer is made anew each time.
  std::function<void()> bind(const Build& build) const {
    if (prepared_) {
      faltung_layer* made = nullptr;
      build.check(is_product_
                      ? FALTUNG_FIND(build, faltung_linear_layer_create)(&second_, &matmul_, &made)
                      : FALTUNG_FIND(build, faltung_conv_layer_create)(&second_, &conv_, &made));
      const std::shared_ptr<faltung_layer> layer(made, FALTUNG_FIND(build, faltung_layer_destroy));
      return [=, this, run = FALTUNG_FIND(build, faltung_layer_run)] {
        build.check(run(layer.get(), &first_, &out_, &call_));
      };
    }
    if (is_product_) {
      return [=, this, run = FALTUNG_FIND(build, faltung_matmul)] {
        build.check(run(&first_, &second_, &matmul_, &out_, &call_));
      };
    }
    return [=, this,
            run = is_weight_gradient_ ? FALTUNG_FIND(build, faltung_conv_grad_weight)
                                      : FALTUNG_FIND(build, faltung_conv)] {
      build.check(run(&first_, &second_, &conv_, &out_, &call_));
    };
  }

  /// Clears the output, makes the call, and returns the bytes that the output then holds.
  std::string result_of(const std::function<void()>& call) const {
    std::ranges::fill(out_memory_, 0);
    call();
    return {out_memory_.begin(), out_memory_.end()};
  }

 private:
  static constexpr Index scratch_bytes = Index{256} << 20;  // That is the default workspace limit.

  /// Gives a view of a parsed line its memory, which is then also at `last_memory_`.
  faltung_array fill(const View& view) {
    faltung_array array = FALTUNG_ARRAY_INIT;
    array.dtype = static_cast<std::int32_t>(view.dtype);
    array.rank = view.shape.size();
    Index before = 0;
    Index count = 1;
    for (int axis = 0; axis < array.rank; ++axis) {
      array.shape[axis] = view.shape[axis];
      array.strides[axis] = view.strides[axis];
      const Index reach = std::max<Index>(view.shape[axis] - 1, 0) * view.strides[axis];
      before += std::max<Index>(-reach, 0);
      count += std::abs(reach);
    }
    const Array noise(view.dtype == DType::float64 ? view.dtype : DType::float32, {count});
    std::normal_distribution<float> normal;
    const auto draw = [&] { return normal(random_); };
    if (view.dtype == DType::float64) {
      std::ranges::generate(noise.values<double>(), draw);
    } else {
      std::ranges::generate(noise.values<float>(), draw);
    }
    const Array& memory = arrays_.emplace_back(Array::cast(noise, view.dtype));
    const Index bytes = size_of(view.dtype);
    last_memory_ = {static_cast<char*>(memory.view().data),
                    static_cast<std::size_t>(count * bytes)};
    array.data = last_memory_.data() + before * bytes;
    return array;
  }

  /// Reads what convolutions and products have in common, and fills the output last.
  template <class Call, class Params>
  void read_output_stage(const Call& call, const View& out, Params& params) {
    if (call.params.scale.index() != 0) fail("the C interface takes no scale");
    if (call.params.bias.index() != 0) {
      const View* vector = std::get_if<View>(&call.params.bias);
      bias_ = fill(vector != nullptr ? *vector : View(nullptr, out.dtype, {}, {}));
      params.bias = &bias_;
    }
    params.activation = call.params.activation.kind;
    params.slope = call.params.activation.slope;
    if (call.arrays.residual) {
      residual_ = fill(*call.arrays.residual);
      call_.residual = &residual_;
    }
    call_.beta = call.arrays.blend.beta / 2;  // A beta below 1 keeps the output finite.
    prepared_ = call.prepared;
    out_ = fill(out);
    out_memory_ = last_memory_;
  }

  void read(const MatmulCall& call) {
    is_product_ = true;
    first_ = fill(call.a);
    second_ = fill(call.b);
    if (call.prepared) {  // A layer takes one matrix, as (out, in).
      const int last = second_.rank - 1;
      second_ = fill({nullptr,
                      call.b.dtype,
                      {call.b.shape[last], call.b.shape[last - 1]},
                      {call.b.strides[last], call.b.strides[last - 1]}});
    }
    read_output_stage(call, call.arrays.out.value_or(MutableView()), matmul_);
  }

  void read(const ConvCall& call) {
    const View result = call.arrays.out.value_or(MutableView());
    is_weight_gradient_ = call.weight_gradient;
    first_ = fill(is_weight_gradient_ ? result : call.input);
    second_ = fill(is_weight_gradient_ ? call.input : call.weight);
    read_output_stage(call, is_weight_gradient_ ? call.weight : result, conv_);
    const ConvParams& params = call.params;
    for (int axis = 0; axis + 2 < call.weight.shape.size(); ++axis) {
      const Index span = (call.weight.shape[axis + 2] - 1) * params.dilation[axis];
      const bool same = params.padding.keep_size;
      conv_.stride[axis] = params.stride[axis];
      conv_.dilation[axis] = params.dilation[axis];
      conv_.padding_low[axis] = same ? span / 2 : params.padding.low[axis];
      conv_.padding_high[axis] = same ? span - span / 2 : params.padding.high[axis];
      conv_.output_padding[axis] = params.output_padding[axis];
      if (!params.pool) continue;
      conv_.pool_kernel[axis] = params.pool->kernel_size[axis];
      conv_.pool_stride[axis] = params.pool->stride.value_or(0)[axis];
      conv_.pool_padding[axis] = params.pool->padding[axis];
      conv_.pool_ceil_mode = params.pool->ceil_mode ? 1 : 0;
    }
    conv_.groups = params.groups;
    conv_.padding_mode = static_cast<std::int32_t>(params.padding_mode);
    conv_.transposed = params.transposed ? 1 : 0;
  }

  std::mt19937 random_{1};  // NOLINT(cert-msc51-cpp): the same noise each time is what is wanted.
  std::vector<Array> arrays_;
  std::span<char> last_memory_;
  std::span<char> out_memory_;
  faltung_array first_{}, second_{}, bias_{}, residual_{}, out_{};
  faltung_conv_params conv_ = FALTUNG_CONV_PARAMS_INIT;
  faltung_matmul_params matmul_ = FALTUNG_MATMUL_PARAMS_INIT;
  faltung_call call_ = FALTUNG_CALL_INIT;
  bool is_product_ = false;
  bool is_weight_gradient_ = false;
  bool prepared_ = false;
};

}  // namespace faltung::compare
