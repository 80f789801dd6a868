// Reads the line that core/problem_line.cpp writes.

#include "api/parse_problem.hpp"
#include "api/conv_problem.hpp"
#include "api/words.hpp"
#include "core/names.hpp"

namespace faltung {
namespace {

class Reader {
 public:
  Reader(Words words, DType dtype)
      : words_(std::move(words)),
        dtype_(dtype),
        location_{
            find_name<Device>("device", words_.text("device").value_or("cpu"), device_names)} {}

  ConvCall conv(Pass pass) {
    const bool transposed = pass == Pass::input_gradient;
    ConvCall call;
    call.weight_gradient = pass == Pass::weight_gradient;
    ConvParams& params = call.params;
    const Index in = words_.number("in");
    const Index out = words_.number("out");
    const Dims size = words_.numbers("size");
    const PerAxis kernel(words_.numbers("kernel"));
    params.transposed = transposed;
    params.groups = words_.number("groups", 1);
    if (params.groups < 1 || in % params.groups != 0 || out % params.groups != 0) {
      fail("the word 'groups=", params.groups, "' must divide in=", in, " and out=", out);
    }
    if (kernel.values.size() != 1 && kernel.values.size() != size.size()) {
      fail("the word 'kernel=", join(kernel.values, "x"), "' must have as many axes as size");
    }
    Dims input = {words_.number("batch", 1), in};
    Dims weight = transposed ? Dims{in, out / params.groups} : Dims{out, in / params.groups};
    for (int axis = 0; axis < size.size(); ++axis) {
      input.push_back(size[axis]);
      weight.push_back(kernel[axis]);
    }
    call.input = view("input", input);
    call.weight = view("weight", weight);
    read_geometry(params);
    const auto shape = [&] {
      return ConvDescription(call.input, call.weight, params, {}, false).shape;
    };
    if (!call.weight_gradient) {
      read_post_ops(params, out);
      call.integers = read_integer_types(params, out);
      call.prepared = words_.choice("weights", "given", "prepared");
      read_residual(call.arrays, shape());
      params.pool = read_pool();
    }
    call.arrays.out = view("output", shape());
    call.arrays.blend = read_blend();
    words_.finish();
    return call;
  }

  MatmulCall matmul() {
    MatmulCall call;
    const Dims batch = words_.numbers("batch", Dims{});
    const auto matrices = [&](Index rows, Index columns) {
      Dims shape = batch;
      shape.push_back(rows);
      shape.push_back(columns);
      return shape;
    };
    const Index m = words_.number("m");
    const Index k = words_.number("k");
    const Index n = words_.number("n");
    is_matmul_ = true;
    call.a = view("a", matrices(m, k));
    call.b = view("b", matrices(k, n));
    read_post_ops(call.params, n);
    call.integers = read_integer_types(call.params, n);
    read_residual(call.arrays, matrices(m, n));
    call.arrays.out = view("output", matrices(m, n));
    call.arrays.blend = read_blend();
    call.prepared = words_.choice("weights", "given", "prepared");
    words_.finish();
    return call;
  }

 private:
  MutableView view(const std::string& key, const Dims& shape) {
    return view(key, words_.text(key).value_or("dense"), shape);
  }

  MutableView view(const std::string& key, const std::string& layout, const Dims& shape) const {
    const std::string_view other = is_matmul_ ? "transposed" : "channels-last";
    Dims strides = dense_strides(shape);
    if (layout == other && is_matmul_) {
      strides[shape.size() - 2] = 1;
      strides[shape.size() - 1] = shape[shape.size() - 2];
    } else if (layout == other) {
      strides = dense_strides(shape, Layout::channels_last);
    } else if (layout != "dense") {
      const bool numeric = layout.find(',') != std::string::npos;
      strides = numeric ? Words::parse(key, layout, ',') : Dims{};
      if (strides.size() != shape.size()) {
        fail("the word '", key, '=', layout, "' takes dense, ", other, " or ", shape.size(),
             " strides joined by ','");
      }
    }
    return {nullptr, type_of(key), shape, strides, location_};
  }

  DType type_of(const std::string& key) const {
    if (!is_byte(dtype_) || key == "input" || key == "a") return dtype_;
    return key == "weight" || key == "b" ? DType::int8 : DType::int32;
  }

  /// Takes the steps that only a network's layer has out of `params`.
  template <class Params>
  std::optional<IntegerTypes> read_integer_types(Params& params, Index outputs) {
    if (!is_byte(dtype_)) return std::nullopt;
    const std::string word = words_.text("result").value_or("s32");
    const DType result = find_dtype(&TypeFacts::word, word).value_or(DType::boolean);
    if (result != DType::int32 && result != DType::float32 && !is_byte(result))
      fail("the word 'result=", word, "' takes s32, f32, u8 or s8");
    const IntegerTypes types = {
        words_.choice("weight_type", "s8", "s16") ? DType::int16 : DType::int8, result,
        params.activation};
    if (result == DType::int32) return types;
    if (is_byte(result) && params.activation.kind != Activation::none)
      fail("the word 'result=", word, "' takes no activation, since its rounding has bounds");
    params.bias = View(nullptr, DType::int32, {outputs}, {1}, location_);
    params.scale = {};
    params.activation = {};
    return types;
  }

  void read_geometry(ConvParams& params) {
    params.stride = PerAxis(words_.numbers("stride", Dims{1}));
    params.dilation = PerAxis(words_.numbers("dilation", Dims{1}));
    params.output_padding = PerAxis(words_.numbers("output_padding", Dims{0}));
    params.padding_mode = parse_padding_mode(words_.text("padding_mode").value_or("zeros"));
    const std::string padding = words_.text("padding").value_or("0");
    if (padding == "same") {
      params.padding = Padding::same();
      return;
    }
    Dims low;
    Dims high;
    for (const std::string_view axis : split(padding, 'x')) {
      const Dims sides = Words::parse("padding", axis, ':');
      if (sides.size() > 2) fail("the word 'padding=", padding, "' has more than two sides");
      low.push_back(sides[0]);
      high.push_back(sides[sides.size() - 1]);
    }
    params.padding = Padding::sides(PerAxis(low), PerAxis(high));
  }

  Bias read_per_channel(const std::string& key, Index outputs) {
    const std::string kind = words_.text(key).value_or("none");
    if (kind == "scalar") return 0.0;
    if (kind == "vector") return View(nullptr, type_of(key), {outputs}, {1}, location_);
    if (kind != "none") fail("the word '", key, '=', kind, "' takes none, scalar or vector");
    return {};
  }

  /// Returns a blend with stand-in numbers, since a plan depends only on whether there is one.
  Blend read_blend() { return {.beta = words_.choice("store", "plain", "blend") ? 1. : 0.}; }

  template <class Params>
  void read_post_ops(Params& params, Index outputs) {
    params.bias = read_per_channel("bias", outputs);
    params.scale = read_per_channel("scale", outputs);
    params.activation = parse_activation(words_.text("activation").value_or("none"));
    if (params.activation.kind != Activation::leaky_relu) return;
    std::istringstream slope = reader_of(words_.text("slope").value_or("0.01"));
    if (!(slope >> params.activation.slope) || !slope.eof()) {
      fail("the word 'slope=", slope.str(), "' must hold a number");
    }
  }

  template <class Arrays>
  void read_residual(Arrays& arrays, const Dims& shape) {
    if (const auto layout = words_.text("residual")) {
      arrays.residual = view("residual", *layout, shape);
    }
  }

  std::optional<MaxPool> read_pool() {
    const Dims kernel = words_.numbers("pool", Dims{});
    if (kernel.empty()) return std::nullopt;
    return MaxPool{PerAxis(kernel), PerAxis(words_.numbers("pool_stride", kernel)),
                   PerAxis(words_.numbers("pool_padding", Dims{0})),
                   words_.choice("pool_mode", "floor", "ceil")};
  }

  Words words_;
  DType dtype_;
  Location location_;
  /// A matrix may have the layout "transposed", where an image may have "channels-last".
  bool is_matmul_ = false;
};

}  // namespace

std::variant<ConvCall, MatmulCall> parse_problem(std::string_view line) {
  // A whole line of the log is accepted, so its prefix and all after the first '|' are skipped.
  std::istringstream stream = reader_of(line.substr(0, line.find('|')));
  std::string kind;
  if (stream >> kind && kind == "faltung:") stream >> kind;
  if (kind != "matmul" &&
      std::find(pass_words.begin(), pass_words.end(), kind) == pass_words.end()) {
    fail("the line starts with '", kind, "'; it must start with ", join(pass_words, ", "),
         " or matmul");
  }
  DType dtype = DType::float32;
  Words words;
  for (std::string word; stream >> word;) {
    if (const std::optional<DType> named = find_dtype(&TypeFacts::word, word)) {
      dtype = *named;
    } else {
      words.add(word);
    }
  }
  Reader reader(std::move(words), dtype);
  if (kind == "matmul") return reader.matmul();
  return reader.conv(find_name<Pass>("the kind", kind, pass_words));
}

}  // namespace faltung
