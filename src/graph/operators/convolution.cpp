// Defines Conv and ConvTranspose, and their forms on integers. They choose their result's layout,
// which other operators keep.
#include "api/conv_problem.hpp"
#include "graph/operators/integer_layer.hpp"
#include "graph/operators/windows.hpp"

namespace faltung::graph {
namespace {

/// Returns the channels-last order, unless the channels are too few to fill a vector.
Order layout_for(const Dims& shape) {
  constexpr Index few_channels = 8;
  const Order plain = plain_order(shape.size());
  return shape[1] > few_channels ? with_innermost(plain, 1) : plain;
}

class Convolution {
 public:
  explicit Convolution(Call& call)
      : call_(call), input_(call[0]), weight_(call[1]), sliding_(window()) {
    if (is_integer_layer(call.node)) {
      arrays_.residual = integers_.emplace(call).plain_residual();
    } else {
      read_real_operands();
    }
    params_.stride = PerAxis(sliding_.stride);
    params_.dilation = PerAxis(sliding_.dilation);
    params_.groups = sliding_.groups;
  }

  void forward() {
    sliding_.over(input_.shape);
    const Fused& fused = call_.node.fused;
    for (int axis = 0; fused.padding && axis < rank(); ++axis) {
      sliding_.low[axis] += fused.padding->low[axis];
      sliding_.high[axis] += fused.padding->high[axis];
    }
    params_.padding_mode = fused.padding_mode;
    const ConvDescription description = describe();
    emit(description,
         call_.result(result_type(), description.shape, layout_for(description.shape)));
  }

  /// ONNX allows a result that reaches past what any input touches. It holds just the bias there.
  void transposed() {
    const Dims extra = per_axis(call_.node, "output_padding", rank(), 0);
    std::optional<Integers> wanted = call_.node.integers("output_shape");
    if (wanted && std::ssize(*wanted) == input_.rank())
      wanted->erase(wanted->begin(), wanted->begin() + 2);
    if (wanted && std::ssize(*wanted) != rank()) fail("output_shape needs ", rank(), " numbers");
    Dims after = extra;
    Dims within = extra;
    for (int axis = 0; axis < rank(); ++axis) {
      const Index size = bounded(input_.shape[axis + 2], "the input's size", 1);
      const Index whole = (size - 1) * sliding_.stride[axis] + sliding_.span(axis) + extra[axis];
      if (wanted || sliding_.keeps_size()) {
        const Index total = whole - (wanted ? bounded((*wanted)[axis], "output_shape", 1)
                                            : size * sliding_.stride[axis]);
        sliding_.pad_by(axis, std::max<Index>(total, 0));
        sliding_.high[axis] += std::min<Index>(total, 0);
      }
      const Index beyond = extra[axis] - sliding_.high[axis];
      sliding_.high[axis] = std::max<Index>(-beyond, 0);
      within[axis] = std::clamp<Index>(beyond, 0, sliding_.stride[axis] - 1);
      after[axis] = std::max<Index>(beyond, 0) - within[axis];
    }
    params_.transposed = true;
    params_.output_padding = PerAxis(within);
    const ConvDescription description = describe();
    const Dims& reached = description.shape;
    Dims shape = reached;
    for (int axis = 0; axis < rank(); ++axis) shape[axis + 2] += after[axis];
    if (integers_ && shape != reached) fail("output_padding must be less than the stride");
    Slot result = call_.result(result_type(), shape, layout_for(shape));
    if (shape != reached) {
      Dims by_channel = ones(rank() + 1);
      by_channel[0] = bias_.count();
      map(call_.emitter, result, Map::identity,
          {call_.has(bias_operand) ? bias_.split(by_channel)
                                   : call_.emitter.scalar(0, result.type)},
          params_.activation);
      result.shape = reached;
    }
    emit(description, result);
  }

 private:
  int rank() const { return input_.rank() - 2; }

  DType result_type() const { return integers_ ? integers_->result_type() : input_.type; }
  Index outputs() const {
    return params_.transposed ? weight_.shape[1] * bounded(sliding_.groups, "group", 1)
                              : weight_.shape[0];
  }

  void read_real_operands() {
    call_.reals(0);
    call_.check_same_type(0, call_.operands());
    bias_ = per_channel_operand(call_, bias_operand);
    scale_ = per_channel_operand(call_, scale_operand);
    if (call_.has(scale_operand)) params_.scale = scale_.view();
    if (call_.has(bias_operand)) params_.bias = bias_.view();
    if (call_.has(residual_operand)) arrays_.residual = call_[residual_operand].view();
    params_.activation = call_.node.fused.activation;
    if (call_.node.fused.pool) params_.pool = *call_.node.fused.pool;
  }

  SlidingWindow window() const {
    if (input_.rank() < 3) fail("operand 0 needs at least 3 axes");
    if (weight_.rank() != input_.rank()) fail("the input and the weight need as many axes");
    return call_.node.window ? *call_.node.window : window_of(call_.node, weight_.shape);
  }

  ConvDescription describe() {
    params_.padding = Padding::sides(PerAxis(sliding_.low), PerAxis(sliding_.high));
    if (integers_) params_.bias = integers_->plain_bias(outputs());
    return {input_.view(), integers_ ? integers_->plain_weight() : weight_.view(), params_, arrays_,
            false};
  }

  void emit(const ConvDescription& description, const Slot& to) {
    const auto problem_of = [&](bool prepared) {
      ConvProblem problem = description.problem(to.strides);
      problem.prepared = prepared;
      return problem;
    };
    if (integers_) return integers_->emit(to, outputs(), problem_of);
    const Place residual = arrays_.residual ? call_[residual_operand].place : Place{};
    emit_planned(call_, to, {input_.place, weight_.place, bias_.place, residual, scale_.place},
                 problem_of);
  }

  Call& call_;
  Slot input_;
  Slot weight_;
  SlidingWindow sliding_;
  Slot bias_;
  Slot scale_;
  ConvParams params_;
  ConvArrays arrays_;
  std::optional<IntegerLayer> integers_;
};

}  // namespace

SlidingWindow window_of(const Node& layer, const Dims& weight_shape) {
  const Integers sizes(weight_shape.begin() + 2, weight_shape.end());
  if (layer.integers("kernel_shape").value_or(sizes) != sizes)
    fail("kernel_shape is not the weight's");
  return {layer, Dims(sizes)};
}

Operators convolution_operators() {
  static constexpr auto operators = std::to_array<Operator>({
      {"Conv", [](Call& call) { Convolution(call).forward(); }, 2, 3,
       "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations group kernel_shape pads strides"},
      {"ConvTranspose", [](Call& call) { Convolution(call).transposed(); }, 2, 3,
       "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations group kernel_shape pads strides "
       "output_padding output_shape"},
      {"ConvInteger", [](Call& call) { Convolution(call).forward(); }, 2, 5,
       "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations group kernel_shape pads strides"},
      {"ConvTransposeInteger", [](Call& call) { Convolution(call).transposed(); }, 2, 5,
       "dilations group kernel_shape pads strides output_padding"},
  });
  return operators;
}

}  // namespace faltung::graph
