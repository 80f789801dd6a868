// Reduces the gradients of a convolution to problems for the planner. An input's gradient is the
// adjoint convolution, and a bias's is the gradient of a weight whose input is all ones.
#include "faltung/gradients.hpp"

#include <utility>

#include "api/call.hpp"
#include "api/conv_problem.hpp"
#include "api/execute.hpp"
#include "api/limits.hpp"
#include "api/views.hpp"
#include "core/text.hpp"

namespace faltung {
namespace {

/// Returns a view without data, which stands for an operand of which only the shape is known.
View view_without_data(std::string_view name, const Dims& shape, const View& like) {
  count_elements(name, shape);
  return {nullptr, like.dtype, shape, dense_strides(shape), like.location};
}

ConvDescription describe_forward(const View& grad_output, const View& input, const View& weight,
                                 ConvParams params) {
  const bool scales = !std::holds_alternative<std::monostate>(params.scale);
  if (scales || params.activation.kind != Activation::none || params.pool) {
    fail("the parameters have ",
         scales        ? "a scale"
         : params.pool ? "a pool"
                       : "an activation",
         "; grad_output must be the gradient of the convolution's own result, before such steps");
  }
  check_view("grad_output", grad_output, "grad_output", grad_output);
  check_view("input", input, "grad_output", grad_output);
  check_view("weight", weight, "grad_output", grad_output);
  params.bias = {};
  ConvDescription forward(input, weight, params, {}, false);
  if (grad_output.shape != forward.shape) {
    fail("grad_output has the shape ", grad_output.shape, "; with input ", input.shape,
         " and weight ", weight.shape, " the convolution's result has ", forward.shape);
  }
  return forward;
}

/// The padding around an input's gradient. With a mode other than zeros, the gradient of the padded
/// input is formed first, and its margins are then added to the elements that they repeat.
struct Margins {
  PaddingMode mode = PaddingMode::zeros;
  Dims low;    ///< Each axis of the array has so much padding before it.
  Dims inner;  ///< The input has this shape without its padding.

  /// Adds each margin to the elements that it repeats, and returns what lies between them.
  MutableView fold(MutableView padded) const {
    for (int axis = 0; axis < inner.size(); ++axis) {
      const auto part = [&](Index first, Index size, Index direction) {
        MutableView view = padded;
        view.data = static_cast<std::byte*>(padded.data) +
                    (low[axis] + first) * padded.strides[axis] * size_of(padded.dtype);
        view.shape[axis] = size;
        view.strides[axis] *= direction;
        return view;
      };
      const Index size = inner[axis];
      const Index before = low[axis];
      const Index after = padded.shape[axis] - size - before;
      const bool reflects = mode == PaddingMode::reflect;
      const bool wraps = mode == PaddingMode::circular;
      const Index direction = reflects ? -1 : wraps ? 1 : 0;
      if (before > 0) {
        add_elements(part(-before, before, 1), part(reflects ? before
                                                    : wraps  ? size - before
                                                             : 0,
                                                    before, direction));
      }
      if (after > 0) {
        add_elements(part(size, after, 1), part(reflects ? size - 2
                                                : wraps  ? 0
                                                         : size - 1,
                                                after, direction));
      }
      padded = part(0, size, 1);
    }
    return padded;
  }
};

/// A gradient whose operands have been checked. `Rewrite` gives its problem for the strides of the
/// array that it is formed in.
template <class Rewrite>
class GradientCall {
 public:
  /// `first` is the problem's input, and `second` is the operand that it reads as its weight.
  GradientCall(const View& first, const View& second, const Dims& shape, const Dims& strides,
               const GradientTarget& target, const Rewrite& rewrite, const Margins& margins = {})
      : first_(first),
        second_(second),
        target_(target),
        margins_(margins),
        formed_(nullptr, first.dtype, shape, strides, first.location) {
    if (target.accumulate && !target.out) fail("accumulate is set, but there is no out to add to");
    if (target.accumulate && target.blend.beta != 0) fail("accumulate and beta are both set");
    check_blend(target.blend, target.out);

    // A GPU has no blend, and accumulates in a pass of its own.
    if (target.accumulate && !first.location.is_gpu()) {
      target_.accumulate = false;
      target_.blend.beta = 1;
    }
    if (target.out) {
      check_view("out", *target.out, "grad_output", first);
      check_out(*target.out, folds() ? margins.inner : shape);
      direct_ = !target_.accumulate && !folds() && is_apart(*target.out, {&first, &second});
      if (direct_) formed_ = *target.out;
      if (!direct_ && !folds()) formed_.strides = dense_strides_like(*target.out);
    }
    problem_ = canonical(rewrite(formed_.strides));
    problem_.epilogue.blends = blends();
    if (!direct_) problem_ = formed_apart(problem_);
    formed_.dtype = problem_.types.output;
  }

  Array run() const {
    if (target_.out) check_pointer("out", *target_.out);
    if (blends() && (target_.blend.alpha == 0 || has_no_terms())) {
      if (has_no_terms()) log_empty(problem_);
      scale_elements(*target_.out, target_.blend.beta);
      return {};
    }
    Array apart =
        direct_ ? Array() : Array(formed_.dtype, formed_.shape, formed_.strides, formed_.location);
    MutableView result = direct_ ? formed_ : apart.view();
    if (has_no_terms()) {
      log_empty(problem_);
      clear_elements(result);
    } else {
      execute(problem_,
              {.input = first_.data,
               .weight = second_.data,
               .output = result.data,
               .blend = target_.blend},
              nullptr, result.location);
    }
    if (folds() && !has_no_elements()) result = margins_.fold(result);
    if (folds()) result.shape = margins_.inner;
    if (target_.out) {
      if (!direct_) deliver(result, *target_.out);
      return {};
    }
    if (!folds()) return apart;
    Array inner(result.dtype, result.shape, dense_strides_like(result), result.location);
    copy_elements(result, inner);
    return inner;
  }

  Explanation explain() const {
    Explanation explanation =
        explain_problem(problem_, has_no_terms(), formed_.location,
                        {.input = first_.data, .weight = second_.data, .output = formed_.data});
    if (has_no_terms() && !has_no_elements()) explanation.details = "the batch is empty";
    if (folds()) explanation.details += "; the padding's gradient is then added to the input's";
    if (target_.out && !direct_) {
      explanation.details += target_.accumulate || blends()
                                 ? "; the result is formed apart and added to out"
                                 : "; the result is formed apart and copied";
    }
    return explanation;
  }

 private:
  void deliver(const View& result, const MutableView& out) const {
    if (blends()) return blend_elements(result, out, target_.blend);
    (target_.accumulate ? add_elements : copy_elements)(result, out);
  }

  bool blends() const { return target_.blend != Blend{}; }
  bool folds() const { return margins_.mode != PaddingMode::zeros; }
  bool has_no_elements() const { return count_elements("the result", formed_.shape) == 0; }
  bool has_no_terms() const { return has_no_elements() || problem_.batch == 0; }

  View first_;
  View second_;
  GradientTarget target_;
  Margins margins_;
  MutableView formed_;   ///< This describes the array in which the plan forms its result.
  bool direct_ = false;  ///< It is set if that array is `out` itself.
  ConvProblem problem_;
};

auto input_gradient(const View& grad_output, const View& weight, const Dims& input_shape,
                    const ConvParams& params, const GradientTarget& target) {
  const ConvDescription forward = describe_forward(
      grad_output, view_without_data("input_shape", input_shape, grad_output), weight, params);
  ConvProblem conv = forward.as_given(grad_output.strides);
  Dims shape = input_shape;
  Margins margins = {.low = {}, .inner = input_shape};
  for (int axis = 0; axis < shape.size(); ++axis) {
    margins.low.push_back(0);
    const int slot = spatial_axes - shape.size() + axis;
    if (params.padding_mode == PaddingMode::zeros || slot < spatial_axes + 2 - weight.shape.size())
      continue;
    Window& w = conv.axes[slot];
    shape[axis] = w.input = std::max(w.reach(w.output), w.pad + w.input);
    margins.low[axis] = std::exchange(w.pad, 0);
  }
  if (shape != input_shape) margins.mode = params.padding_mode;
  conv.padding_mode = PaddingMode::zeros;
  const auto rewrite = [&](const Dims& strides) {
    conv.input = forward.image_strides(strides);
    check_limits(conv);
    return adjoint(conv);
  };
  return GradientCall(grad_output, weight, shape, forward.strides_like(grad_output, shape), target,
                      rewrite, margins);
}

auto weight_gradient(const View& grad_output, const View& input, const Dims& weight_shape,
                     const ConvParams& params, const GradientTarget& target) {
  ConvDescription forward = describe_forward(
      grad_output, input, view_without_data("weight_shape", weight_shape, grad_output), params);
  const auto rewrite = [&](const Dims& strides) {
    forward.set_weight_strides(strides);
    ConvProblem conv = forward.as_given(grad_output.strides);
    if (params.transposed) conv = adjoint(conv);
    conv.pass = Pass::weight_gradient;
    return conv;
  };
  return GradientCall(params.transposed ? grad_output : input,
                      params.transposed ? input : grad_output, weight_shape,
                      dense_strides(weight_shape), target, rewrite);
}

/// `one` points to a 1 of the type and on the device of `grad_output`. It may be null for an
/// explanation.
auto bias_gradient(const View& grad_output, int channel_axis, const GradientTarget& target,
                   const void* one) {
  check_view("grad_output", grad_output, "grad_output", grad_output);
  const Dims& shape = grad_output.shape;
  if (channel_axis != 0 && channel_axis != 1)
    fail("channel_axis is ", channel_axis, "; it must be 1, or 0 if there is no batch");
  const int rank = shape.size() - channel_axis - 1;
  if (rank < 0 || rank > spatial_axes) {
    fail("grad_output has the shape ", shape, "; it must have channels on axis ", channel_axis,
         ", and at most ", spatial_axes, " axes after that");
  }
  const auto rewrite = [&](const Dims& strides) {
    ConvProblem sum;
    sum.pass = Pass::weight_gradient;
    sum.device = grad_output.location.device;
    sum.types = Types::all(grad_output.dtype);
    sum.batch = channel_axis == 1 ? shape[0] : 1;
    sum.out_channels = shape[channel_axis];
    sum.weight.outer = strides[0];
    sum.output = {grad_output.strides[0], grad_output.strides[channel_axis], {}};
    for (int axis = channel_axis + 1; axis < shape.size(); ++axis) {
      const int slot = spatial_axes - shape.size() + axis;
      if (shape[axis] == 0) sum.batch = 0;
      const Index size = std::max<Index>(shape[axis], 1);
      sum.axes[slot] = sum.pool[slot] = {.input = size, .output = size};
      sum.output.spatial[slot] = grad_output.strides[axis];
    }
    check_limits(sum);
    return sum;
  };
  return GradientCall(View(one, grad_output.dtype, {}, {}, grad_output.location), grad_output,
                      {shape[channel_axis]}, {1}, target, rewrite);
}

/// With an alpha of 0 no operand is read, and so none needs an address.
void check_operand(std::string_view name, const View& operand, const GradientTarget& target) {
  if (target.blend.alpha != 0) check_pointer(name, operand);
}

}  // namespace

Array conv_grad_input(const View& grad_output, const View& weight, const Dims& input_shape,
                      const ConvParams& params, const GradientTarget& target) {
  check_operand("grad_output", grad_output, target);
  check_operand("weight", weight, target);
  return input_gradient(grad_output, weight, input_shape, params, target).run();
}

Array conv_grad_weight(const View& grad_output, const View& input, const Dims& weight_shape,
                       const ConvParams& params, const GradientTarget& target) {
  check_operand("grad_output", grad_output, target);
  check_operand("input", input, target);
  return weight_gradient(grad_output, input, weight_shape, params, target).run();
}

Array conv_grad_bias(const View& grad_output, int channel_axis, const GradientTarget& target) {
  check_view("grad_output", grad_output, "grad_output", grad_output);
  check_operand("grad_output", grad_output, target);
  const Array one = one_like(grad_output);
  return bias_gradient(grad_output, channel_axis, target, one.view().data).run();
}

Explanation explain_conv_grad_input(const View& grad_output, const View& weight,
                                    const Dims& input_shape, const ConvParams& params,
                                    const GradientTarget& target) {
  return input_gradient(grad_output, weight, input_shape, params, target).explain();
}

Explanation explain_conv_grad_weight(const View& grad_output, const View& input,
                                     const Dims& weight_shape, const ConvParams& params,
                                     const GradientTarget& target) {
  return weight_gradient(grad_output, input, weight_shape, params, target).explain();
}

Explanation explain_conv_grad_bias(const View& grad_output, int channel_axis,
                                   const GradientTarget& target) {
  return bias_gradient(grad_output, channel_axis, target, nullptr).explain();
}

}  // namespace faltung
