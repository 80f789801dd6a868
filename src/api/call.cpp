#include "api/call.hpp"

#include "api/conv_problem.hpp"
#include "api/execute.hpp"
#include "api/matmul_problem.hpp"
#include "api/settings.hpp"
#include "api/views.hpp"
#include "core/text.hpp"
#include "runtime/gpu.hpp"

namespace faltung {
namespace {

/// A bias as plans read it.
class DenseBias {
 public:
  DenseBias(const Bias& bias, const View& input) {
    const bool on_gpu = input.location.is_gpu();
    const DType wanted = on_gpu ? input.dtype : working_type(input.dtype);
    if (const double* number = std::get_if<double>(&bias)) {
      single_ = static_cast<float>(*number);
      if (!on_gpu) data_ = wanted != DType::float64 ? static_cast<const void*>(&single_) : number;
    } else if (const View* view = std::get_if<View>(&bias)) {
      data_ = view->data;
      const bool spaced = !view->shape.empty() && view->strides[0] != 0 && view->strides[0] != 1;
      if (spaced || input.dtype != wanted)
        data_ = copy_.emplace(Array::cast(*view, wanted)).view().data;
    }
  }
  DenseBias(const DenseBias&) = delete;
  DenseBias& operator=(const DenseBias&) = delete;

  const void* data() const { return data_; }
  float number() const { return single_; }

 private:
  const void* data_ = nullptr;
  float single_ = 0;
  std::optional<Array> copy_;
};

/// All but the bias.
Operands operands_of(const Arguments& arguments, void* output) {
  return {.input = arguments.input.data,
          .weight = arguments.weight.data,
          .residual = arguments.residual ? arguments.residual->data : nullptr,
          .output = output};
}

/// Whether the result can be formed in `out`. If not, it is formed apart and then copied.
bool writes_directly(const Arguments& arguments) {
  return arguments.out &&
         is_apart(*arguments.out,
                  {&arguments.input, &arguments.weight, std::get_if<View>(&arguments.bias),
                   arguments.residual ? &*arguments.residual : nullptr});
}

void check_pointers(const Arguments& arguments, bool is_product) {
  const bool factors = is_product && arguments.layer == nullptr;
  check_pointer(factors ? "a" : "input", arguments.input);
  check_pointer(factors ? "b" : "weight", arguments.weight);
  if (const View* bias = std::get_if<View>(&arguments.bias)) check_pointer("bias", *bias);
  if (arguments.residual) check_pointer("residual", *arguments.residual);
  if (arguments.out) check_pointer("out", *arguments.out);
}

}  // namespace

template <class Description>
Array run_call(const Description& description, const Arguments& arguments) {
  check_pointers(arguments, std::is_same_v<Description, MatmulDescription>);
  const bool direct = writes_directly(arguments);
  const auto problem = description.problem(direct ? arguments.out->strides : description.strides);
  const View& input = arguments.input;
  Array result =
      direct ? Array() : Array(input.dtype, description.shape, description.strides, input.location);
  const MutableView& target = direct ? *arguments.out : result.view();
  if (count_elements("the result", description.shape) > 0) {
    const DenseBias bias(arguments.bias, input);
    Operands operands = operands_of(arguments, target.data);
    operands.bias = bias.data();
    operands.number = bias.number();
    execute(problem, operands, arguments.layer, input.location);
  } else {
    log_empty(problem);
  }
  if (arguments.out && !direct) {
    copy_elements(result, *arguments.out);
    result = Array();
  }
  return result;
}

template <class Problem>
Explanation explain_problem(const Problem& problem, bool empty, const Location& location,
                            const Operands& operands) {
  const SelectedGpu selected(location);
  const Request request = current_settings().request_on(location, problem, operands);
  if (!empty) {
    Explanation best = explain_decision(problem, request);
    const std::optional<Request> modest = within_reach(request, best.workspace_bytes);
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
      description.problem(direct ? arguments.out->strides : description.strides),
      count_elements("the result", description.shape) == 0, arguments.input.location,
      operands_of(arguments, direct ? arguments.out->data : nullptr));
  if (arguments.out && !direct) {
    explanation.details += "; out overlaps an operand, so the result is formed apart and copied";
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
