// Runs or explains a checked convolution or product. It chooses where the result is formed, and
// puts the bias and the scale in the form that plans read.
#include "api/call.hpp"

#include "api/conv_problem.hpp"
#include "api/execute.hpp"
#include "api/integers.hpp"
#include "api/matmul_problem.hpp"
#include "api/settings.hpp"
#include "api/views.hpp"
#include "core/text.hpp"
#include "runtime/gpu.hpp"

namespace faltung {
namespace {

/// Holds a bias or a scale as plans read it: contiguous, and of the kind that the problem names. It
/// copies the values only if they do not have that form already.
class PerChannel {
 public:
  PerChannel(const Bias& given, BiasKind kind, Index channels, const View& input) {
    if (kind == BiasKind::none) return;
    const bool on_gpu = input.location.is_gpu();
    const DType wanted = on_gpu ? input.dtype : sum_type(input.dtype);
    if (const View* view = std::get_if<View>(&given)) {
      const Index stride = view->shape.empty() || view->shape[0] == 1 ? 0 : view->strides[0];
      data_ = view->data;
      if (view->dtype == wanted && (kind == BiasKind::scalar || stride == 1)) return;
      keep(
          {data_, view->dtype, {kind == BiasKind::vector ? channels : 1}, {stride}, input.location},
          wanted);
      return;
    }
    // The number stays 0 for the bias of a call that has only a scale.
    if (const double* number = std::get_if<double>(&given)) double_ = *number;
    single_ = static_cast<float>(double_);
    if (on_gpu) return;
    data_ = wanted == DType::float64 ? static_cast<const void*>(&double_) : &single_;
    if (wanted == DType::int32) data_ = &(integer_ = static_cast<std::int32_t>(double_));
    if (kind == BiasKind::vector) keep({data_, wanted, {channels}, {0}}, wanted);
  }
  PerChannel(const PerChannel&) = delete;
  PerChannel& operator=(const PerChannel&) = delete;

  const void* data() const { return data_; }
  float number() const { return single_; }

 private:
  void keep(const View& values, DType dtype) {
    data_ = copy_.emplace(Array::cast(values, dtype)).view().data;
  }

  const void* data_ = nullptr;
  double double_ = 0;
  float single_ = 0;
  std::int32_t integer_ = 0;
  std::optional<Array> copy_;
};

/// Returns all operands but the bias and the scale.
Operands operands_of(const Arguments& arguments, void* output) {
  return {.input = arguments.input.data,
          .weight = arguments.weight.data,
          .residual = arguments.residual ? arguments.residual->data : nullptr,
          .output = output,
          .blend = arguments.blend};
}

/// Returns whether the result can be formed in `out`. If it cannot, it is formed in a temporary
/// array, and then copied or blended into `out`.
bool writes_directly(const Arguments& arguments) {
  return arguments.out &&
         is_apart(*arguments.out,
                  {&arguments.input, &arguments.weight, std::get_if<View>(&arguments.bias),
                   std::get_if<View>(&arguments.scale),
                   arguments.residual ? &*arguments.residual : nullptr});
}

void check_pointers(const Arguments& arguments, bool is_product) {
  const bool factors = is_product && arguments.layer == nullptr;
  check_pointer(factors ? "a" : "input", arguments.input);
  check_pointer(factors ? "b" : "weight", arguments.weight);
  if (const View* bias = std::get_if<View>(&arguments.bias)) check_pointer("bias", *bias);
  if (const View* scale = std::get_if<View>(&arguments.scale)) check_pointer("scale", *scale);
  if (arguments.residual) check_pointer("residual", *arguments.residual);
}

template <class Description>
auto problem_of(const Description& description, const Arguments& arguments, bool direct) {
  return direct ? description.problem(arguments.out->strides)
                : formed_apart(description.problem(description.strides));
}

}  // namespace

template <class Description>
Array run_call(const Description& description, const Arguments& arguments) {
  if (arguments.out) check_pointer("out", *arguments.out);
  if (arguments.blend.alpha == 0) {  // As in BLAS, the operands are then not read.
    scale_elements(*arguments.out, arguments.blend.beta);
    return {};
  }
  check_pointers(arguments, std::is_same_v<Description, MatmulDescription>);
  const bool direct = writes_directly(arguments);
  const auto problem = problem_of(description, arguments, direct);
  const View& input = arguments.input;
  Array result =
      direct ? Array()
             : Array(problem.types.output, description.shape, description.strides, input.location);
  const MutableView& target = direct ? *arguments.out : result.view();
  if (count_elements("the result", description.shape) > 0) {
    const Epilogue& epilogue = problem.epilogue;
    if (problem.types.are_integers())
      check_sums(largest_sum(problem), arguments.bias, arguments.residual);
    const PerChannel bias(arguments.bias, epilogue.bias, description.outputs(), input);
    const PerChannel scale(arguments.scale, epilogue.scales ? epilogue.bias : BiasKind::none,
                           description.outputs(), input);
    Operands operands = operands_of(arguments, target.data);
    operands.bias = bias.data();
    operands.scale = scale.data();
    operands.number = bias.number();
    execute(problem, operands, arguments.layer, input.location);
  } else {
    log_empty(problem);
  }
  if (!arguments.out || direct) return result;
  if (arguments.blend == Blend{}) {
    copy_elements(result, *arguments.out);
  } else {
    blend_elements(result, *arguments.out, arguments.blend);
  }
  return {};
}

template <class Problem>
Explanation explain_problem(const Problem& problem, bool empty, const Location& location,
                            const Operands& operands) {
  const SelectedGpu selected(location);
  const Request request = current_settings().request_on(location, problem, operands);
  if (!empty) {
    Explanation best = explain_decision(problem, request);
    const std::optional<Request> modest = request_that_fits(request, best.workspace_bytes);
    if (!modest) return best;
    Explanation lesser = explain_decision(problem, *modest);
    if (location.is_gpu()) lesser.basis = "shortage";
    return lesser;
  }
  return {.problem = to_string(problem),
          .algorithm = "none",
          .details = "the result is empty",
          .device = to_string(location),
          .isa = isa_of(request.resources),
          .candidates = {}};
}

template <class Description>
Explanation explain_call(const Description& description, const Arguments& arguments) {
  const bool direct = writes_directly(arguments);
  Explanation explanation = explain_problem(
      problem_of(description, arguments, direct),
      count_elements("the result", description.shape) == 0, arguments.input.location,
      operands_of(arguments, direct ? arguments.out->data : nullptr));
  if (arguments.out && !direct) {
    explanation.details += "; out overlaps an operand, so the result is formed apart and ";
    explanation.details += arguments.blend == Blend{} ? "copied" : "blended";
  }
  return explanation;
}

template Array run_call(const ConvDescription&, const Arguments&);
template Array run_call(const MatmulDescription&, const Arguments&);
template Explanation explain_problem(const ConvProblem&, bool, const Location&, const Operands&);
template Explanation explain_problem(const MatmulProblem&, bool, const Location&, const Operands&);
template Explanation explain_call(const ConvDescription&, const Arguments&);
template Explanation explain_call(const MatmulDescription&, const Arguments&);

}  // namespace faltung
