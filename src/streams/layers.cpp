// Makes a stream from a Conv, which it spells out as a network.
#include "faltung/conv.hpp"
#include "graph/operators/operator.hpp"
#include "streams/flow.hpp"
#include "streams/sharing.hpp"

namespace faltung {
namespace {

class LayerGraph {
 public:
  LayerGraph(const Conv& layer, const streams::Shared& owner)
      : params_(layer.params()), weight_(layer.weight()), rank_(weight_.shape.size() - 2) {
    weight_.owner = owner;
  }

  Model compile() {
    const bool is_real = is_float(weight_.type);
    const Value given =
        graph_.input({.name = "x", .type = weight_.type, .shape = {}, .has_type = is_real});
    // The batch's axis is optional, so the input is given one, and the result is shaped like it.
    const Value image = graph_.add("Shape", {given}, {{"start", Index{-rank_ - 1}}});
    Value x = reshaped(given, list({-1}), image);
    if (is_half(weight_.type)) x = cast(x, DType::float32);
    x = pooled(activated(convolved(x)));
    if (is_half(weight_.type)) x = cast(x, weight_.type);
    graph_.output("y", reshaped(x, graph_.add("Shape", {given}, {{"end", Index{-rank_ - 1}}}),
                                graph_.add("Shape", {x}, {{"start", Index{1}}})));
    return std::move(graph_).compile();
  }

  /// Returns a small input that the layer takes.
  Tensor likely_input() const {
    Dims shape = {1, params_.transposed ? weight_.shape[0] : weight_.shape[1] * params_.groups};
    for (int axis = 0; axis < rank_; ++axis) {
      const Index pool = params_.pool ? params_.pool->kernel_size[axis] : 1;
      shape.push_back(span(axis) + pool * params_.stride[axis] + params_.padding.low[axis] +
                      params_.padding.high[axis]);
    }
    return {nullptr, weight_.type, shape};
  }

 private:
  Index span(int axis) const { return (weight_.shape[axis + 2] - 1) * params_.dilation[axis] + 1; }
  Value list(const Integers& numbers) { return graph_.constant(Tensor::of(numbers)); }

  Integers each(const PerAxis& numbers, Integers all = {}) const {
    for (int axis = 0; axis < rank_; ++axis) all.push_back(numbers[axis]);
    return all;
  }

  Value cast(Value x, DType type) {
    return graph_.add("Cast", {x}, {{"to", Index{facts_of(type).onnx_code}}}, "layer");
  }

  Value reshaped(Value x, Value outer, Value inner) {
    return graph_.add("Reshape", {x, graph_.add("Concat", {outer, inner}, {{"axis", Index{0}}})},
                      {}, "layer");
  }

  /// Returns a bias or a scale with this shape, in the type of the sums.
  std::optional<Value> per_channel(const Bias& given, int rank) {
    if (std::holds_alternative<std::monostate>(given)) return std::nullopt;
    const auto* number = std::get_if<double>(&given);
    const Tensor values =
        number != nullptr ? Tensor::scalar(*number, DType::float64) : Tensor(std::get<View>(given));
    const Index outputs = params_.transposed ? weight_.shape[1] * params_.groups : weight_.shape[0];
    Integers shape(rank, 1);
    shape[0] = outputs;
    const Value vector = graph_.add(
        "Reshape", {graph_.constant(graph::converted(values, sum_type(weight_.type))), list({-1})});
    return graph_.add("Reshape", {graph_.add("Expand", {vector, list({outputs})}), list(shape)});
  }

  Value convolved(Value x) {
    Integers low = each(params_.padding.low);
    Integers high = each(params_.padding.high);
    for (int axis = 0; params_.padding.keep_size && axis < rank_; ++axis) {
      low[axis] = (span(axis) - 1) / 2;
      high[axis] = span(axis) - 1 - low[axis];
    }
    Integers pads = each(PerAxis(Dims(high)), low);
    if (params_.padding_mode != PaddingMode::zeros) {
      constexpr std::array modes = {"constant", "reflect", "edge", "wrap"};
      const graph::Order all = graph::plain_order(rank_ + 2);
      x = graph_.add("Pad", {x, list(pads), {}, list(Integers(all.begin() + 2, all.end()))},
                     {{"mode", std::string(modes[static_cast<int>(params_.padding_mode)])}},
                     "layer");
      std::ranges::fill(pads, 0);
    }
    Attributes attributes = {{"strides", each(params_.stride)},
                             {"dilations", each(params_.dilation)},
                             {"group", params_.groups},
                             {"pads", pads}};
    if (params_.transposed) attributes["output_padding"] = each(params_.output_padding);
    const std::string op = params_.transposed ? "ConvTranspose" : "Conv";
    const Value weight = graph_.shared_constant(
        is_half(weight_.type) ? graph::converted(weight_, DType::float32) : weight_);
    const std::optional<Value> scale = per_channel(params_.scale, rank_ + 1);
    const Value bias = per_channel(params_.bias, scale ? rank_ + 1 : 1).value_or(Value{});
    if (!is_float(weight_.type))
      return graph_.add(op + "Integer", {x, weight, {}, {}, bias}, attributes, "layer");
    x = graph_.add(op, {x, weight, scale ? Value{} : bias}, attributes, "layer");
    if (scale) x = graph_.add("Mul", {x, *scale}, {}, "layer");
    return scale && bias.number >= 0 ? graph_.add("Add", {x, bias}, {}, "layer") : x;
  }

  Value activated(Value x) {
    const auto add = [&](std::string_view op, Attributes attributes = {}) {
      return graph_.add(op, {x}, std::move(attributes), "layer");
    };
    const auto number = [&](double value) {
      return graph_.constant(Tensor::scalar(value, sum_type(weight_.type)));
    };
    switch (params_.activation.kind) {
      case Activation::none: break;
      case Activation::relu: return add("Relu");
      case Activation::relu6: return graph_.add("Clip", {x, number(0), number(6)}, {}, "layer");
      case Activation::leaky_relu: return add("LeakyRelu", {{"alpha", params_.activation.slope}});
      case Activation::gelu: return add("Gelu");
      case Activation::silu: return add("Swish");
      case Activation::hardswish: return add("HardSwish");
      case Activation::sigmoid: return add("Sigmoid");
      case Activation::tanh: return add("Tanh");
    }
    return x;
  }

  Value pooled(Value x) {
    if (!params_.pool) return x;
    const MaxPool& pool = *params_.pool;
    return graph_.add("MaxPool", {x},
                      {{"kernel_shape", each(pool.kernel_size)},
                       {"strides", each(pool.stride.value_or(pool.kernel_size))},
                       {"pads", each(pool.padding, each(pool.padding))},
                       {"ceil_mode", Index{pool.ceil_mode ? 1 : 0}}},
                      "layer");
  }

  const ConvParams& params_;
  Tensor weight_;
  int rank_;
  Graph graph_;
};

}  // namespace

Stream Conv::stream(int axis) const {
  const int rank = weight().shape.size() - 2;
  if (weight().location.is_gpu()) fail("a stream runs only on the cpu, and this layer is on a GPU");
  if (axis < -rank || axis >= 0)
    fail("axis is ", axis, "; a layer counts its spatial axes from the end, from -1 to ", -rank);
  LayerGraph graph(*this, state_);
  auto model = std::static_pointer_cast<const Model>(streams::share_form(
      state_, "model",
      [&]() -> streams::Shared { return std::make_shared<Model>(graph.compile()); }));
  return streams::Flow::as_stream(
      std::make_unique<streams::Flow>(std::move(model), axis, std::vector{graph.likely_input()}));
}

}  // namespace faltung
