// Binds the functions that take a problem line. The benchmark makes its operands from the fields of
// a parsed line.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <chrono>

#include "api/line_problem.hpp"
#include "api/parse_problem.hpp"
#include "api/settings.hpp"
#include "bindings.hpp"
#include "core/names.hpp"
#include "faltung/faltung.hpp"
#include "threads.hpp"

namespace faltung::python {
namespace {

nb::tuple to_tuple(const PerAxis& values, int rank) {
  return tuple_of(rank, [&](int axis) { return values[axis]; });
}

/// Returns the tuple (shape, strides).
nb::tuple layout_of(const View& view) {
  return nb::make_tuple(to_tuple(PerAxis(view.shape), view.shape.size()),
                        to_tuple(PerAxis(view.strides), view.shape.size()));
}

template <class Call>
nb::dict common_fields(const Call& call, DType dtype, const nb::dict& operands) {
  const Activation& activation = call.params.activation;
  nb::dict fields;
  fields["dtype"] = name_of(dtype);
  fields["operands"] = operands;
  operands["out"] = layout_of(*call.arrays.out);
  if (call.arrays.residual) operands["residual"] = layout_of(*call.arrays.residual);
  fields["bias"] = fields["activation"] = nb::none();
  if (call.params.bias.index() != 0) {
    fields["bias"] = std::holds_alternative<double>(call.params.bias) ? "scalar" : "vector";
  }
  if (activation.kind == Activation::leaky_relu) {
    fields["activation"] = nb::make_tuple(name_of(activation.kind), activation.slope);
  } else if (activation.kind != Activation::none) {
    fields["activation"] = name_of(activation.kind);
  }
  return fields;
}

nb::dict describe(const MatmulCall& call) {
  const nb::dict operands;
  operands["a"] = layout_of(call.a);
  operands["b"] = layout_of(call.b);
  nb::dict fields = common_fields(call, call.a.dtype, operands);
  fields["op"] = "matmul";
  return fields;
}

nb::dict describe(const ConvCall& call) {
  const ConvParams& params = call.params;
  const int rank = call.weight.shape.size() - 2;
  const nb::dict operands;
  operands["input"] = layout_of(call.input);
  operands["weight"] = layout_of(call.weight);
  nb::dict fields = common_fields(call, call.input.dtype, operands);
  fields["op"] = call.weight_gradient ? "conv_grad_weight"
                 : params.transposed  ? "conv_transpose"
                                      : "conv";
  fields["stride"] = to_tuple(params.stride, rank);
  fields["padding"] = tuple_of(rank, [&](int axis) {
    const Index spare = (call.weight.shape[axis + 2] - 1) * params.dilation[axis];
    return params.padding.keep_size
               ? nb::make_tuple(spare / 2, spare - spare / 2)
               : nb::make_tuple(params.padding.low[axis], params.padding.high[axis]);
  });
  fields["dilation"] = to_tuple(params.dilation, rank);
  fields["output_padding"] = to_tuple(params.output_padding, rank);
  fields["groups"] = params.groups;
  fields["padding_mode"] = name_of(params.padding_mode);
  fields["pool"] = nb::none();
  if (const std::optional<MaxPool>& pool = params.pool) {
    const nb::dict window;
    window["kernel_size"] = to_tuple(pool->kernel_size, rank);
    window["stride"] = to_tuple(pool->stride.value_or(pool->kernel_size), rank);
    window["padding"] = to_tuple(pool->padding, rank);
    window["ceil_mode"] = pool->ceil_mode;
    fields["pool"] = window;
  }
  return fields;
}

/// Returns the seconds that the planner takes in a call, for the benchmark. That is long only the
/// first time.
double time_planning(std::string_view line) {
  const LineProblem parsed = LineProblem::of(line);
  if (parsed.empty) return 0;
  const Settings settings = current_settings();
  const auto start = std::chrono::steady_clock::now();
  std::visit(
      [&](const auto& problem) {
        decide(problem, settings.request_on({problem.device}, problem, {}));
      },
      parsed.problem);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

nb::dict tune_line(const std::string& line, bool again) {
  const Tuning tuning = without_gil([&] { return tune(line, again); });
  nb::dict timings;
  for (const Timing& timing : tuning.timings) timings[timing.algorithm.c_str()] = timing.seconds;
  nb::dict fields;
  fields["problem"] = tuning.problem;
  fields["algorithm"] = tuning.algorithm;
  fields["untuned"] = tuning.untuned;
  fields["timings"] = timings;
  fields["known"] = tuning.known;
  fields["saved"] = tuning.saved;
  return fields;
}

}  // namespace

void bind_lines(nb::module_& module) {
  module.def("explain_line", [](const std::string& line) {
    return to_dict(without_gil([&] { return explain(line); }));
  });
  module.def("tune_line", tune_line);
  module.def("time_planning", time_planning);
  module.def("parse_problem", [](std::string_view line) {
    return std::visit([](const auto& call) { return describe(call); }, parse_problem(line));
  });
}

}  // namespace faltung::python
