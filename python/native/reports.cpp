#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"
#include "faltung/faltung.hpp"
#include "threads.hpp"

namespace faltung::python {
namespace {

template <class Item>
nb::tuple tuple_of(Index count, const Item& item) {
  nb::list items;
  for (int at = 0; at < count; ++at) items.append(item(at));
  return nb::tuple(items);
}

nb::tuple to_tuple(const PerAxis& values, int rank) {
  return tuple_of(rank, [&](int axis) { return values[axis]; });
}

/// (shape, strides).
nb::tuple layout_of(const View& view) {
  return nb::make_tuple(to_tuple(PerAxis(view.shape), view.shape.size()),
                        to_tuple(PerAxis(view.strides), view.shape.size()));
}

template <class Call>
nb::dict describe_steps(const Call& call, const nb::dict& operands) {
  const Activation& activation = call.params.activation;
  nb::dict fields;
  fields["dtype"] = name_of(call.arrays.out->dtype);
  fields["operands"] = operands;
  operands["out"] = layout_of(*call.arrays.out);
  if (call.arrays.residual) operands["residual"] = layout_of(*call.arrays.residual);
  fields["bias"] = fields["activation"] = nb::none();
  if (call.params.bias.index() != 0) {
    fields["bias"] = std::holds_alternative<double>(call.params.bias) ? "scalar" : "vector";
  }
  if (activation.kind == Activation::leaky_relu) {
    fields["activation"] = nb::make_tuple(activation.name(), activation.slope);
  } else if (activation.kind != Activation::none) {
    fields["activation"] = activation.name();
  }
  return fields;
}

nb::dict describe(const MatmulCall& call) {
  const nb::dict operands;
  operands["a"] = layout_of(call.a);
  operands["b"] = layout_of(call.b);
  nb::dict fields = describe_steps(call, operands);
  fields["op"] = "matmul";
  return fields;
}

nb::dict describe(const ConvCall& call) {
  const ConvParams& params = call.params;
  const int rank = call.weight.shape.size() - 2;
  const nb::dict operands;
  operands["input"] = layout_of(call.input);
  operands["weight"] = layout_of(call.weight);
  nb::dict fields = describe_steps(call, operands);
  fields["op"] = params.transposed ? "conv_transpose" : "conv";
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

nb::dict describe_machine() {
  const Info found = info();
  const Options options = current_options();
  nb::dict fields;
  fields["version"] = found.version;
  fields["cpu"] = found.cpu;
  fields["isa"] = found.isa;
  fields["available_isas"] = nb::tuple(nb::cast(found.available_isas));
  fields["l1_bytes"] = found.l1_bytes;
  fields["l2_bytes"] = found.l2_bytes;
  fields["l3_bytes"] = found.l3_bytes;
  fields["cores"] = found.cores;
  fields["threads"] = found.threads;
  fields["threads_source"] = found.threads_source;
  fields["accuracy"] = name_of(*options.accuracy);
  fields["workspace_limit"] = options.workspace_limit;
  fields["algorithm"] = options.algorithm;
  fields["pooled_bytes"] = found.pooled_bytes;
  fields["pool_limit"] = found.pool_limit;
  return fields;
}

using Word = std::optional<std::string>;

Options to_options(std::optional<int> threads, const Word& accuracy, const Word& workspace_limit,
                   const Word& algorithm, const Word& isa) {
  Options options = {.threads = threads, .algorithm = algorithm, .isa = isa};
  if (accuracy) options.accuracy = parse_accuracy(*accuracy);
  if (workspace_limit) options.workspace_limit = parse_bytes(*workspace_limit);
  return options;
}

/// Python's scopes may end in any order and on any thread, so it keeps them itself, and sets all
/// of this thread's at once.
void set_thread_options(const Options& options) {
  thread_local std::optional<ScopedOptions> scope;
  static_cast<void>(ScopedOptions(options));  // Throws before the present ones are lost.
  scope.emplace(options);
}

template <auto Apply>
void define_setter(nb::module_& module, const char* name) {
  const auto optional = [](const char* key) { return nb::arg(key) = nb::none(); };
  module.def(
      name,
      [](std::optional<int> threads, const Word& accuracy, const Word& workspace_limit,
         const Word& algorithm, const Word& isa) {
        Apply(to_options(threads, accuracy, workspace_limit, algorithm, isa));
      },
      optional("threads"), optional("accuracy"), optional("workspace_limit"), optional("algorithm"),
      optional("isa"));
}

}  // namespace

nb::dict to_dict(const Explanation& explanation) {
  nb::dict fields;
  fields["problem"] = explanation.problem;
  fields["algorithm"] = explanation.algorithm;
  fields["details"] = explanation.details;
  fields["isa"] = explanation.isa;
  fields["threads"] = explanation.threads;
  fields["workspace_bytes"] = explanation.workspace_bytes;
  fields["candidates"] = tuple_of(std::ssize(explanation.candidates), [&](int at) {
    const Candidate& one = explanation.candidates[at];
    return nb::make_tuple(one.algorithm, one.refused, one.cost, one.workspace_bytes);
  });
  fields["text"] = to_string(explanation);
  return fields;
}

void bind_reports(nb::module_& module) {
  define_setter<configure>(module, "configure");
  define_setter<set_thread_options>(module, "set_thread_options");
  module.def("get_num_threads", get_num_threads);
  module.def("info", describe_machine);
  module.def("release_memory", release_memory);
  module.def("measure_peak", [](std::string_view dtype, double seconds) {
    const Unlocked unlocked;
    return measure_peak(dtype == "float64" ? DType::float64 : DType::float32, seconds);
  });
  module.def("explain_line", [](std::string_view line) { return to_dict(explain(line)); });
  module.def("parse_problem", [](std::string_view line) {
    return std::visit([](const auto& call) { return describe(call); }, parse_problem(line));
  });
}

}  // namespace faltung::python
