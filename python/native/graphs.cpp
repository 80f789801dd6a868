// Binds graphs and models. faltung._tensors has made each array plain, aligned and of native byte
// order.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.hpp"
#include "bindings.hpp"
#include "faltung/load.hpp"
#include "graph/operators/operator.hpp"
#include "graph/runner.hpp"
#include "onnx/file.hpp"
#include "threads.hpp"

namespace faltung::python {
namespace {

Attributes to_attributes(const nb::dict& given) {
  Attributes attributes;
  for (const auto& [key, value] : given) {
    Attribute& attribute = attributes[nb::cast<std::string>(key)];
    if (nb::isinstance<nb::int_>(value)) {
      attribute = nb::cast<Index>(value);
    } else if (nb::isinstance<nb::float_>(value)) {
      attribute = nb::cast<double>(value);
    } else if (nb::isinstance<nb::str>(value)) {
      attribute = nb::cast<std::string>(value);
    } else if (nb::isinstance<nb::list>(value)) {
      attribute = nb::cast<Integers>(value);
    } else if (nb::isinstance<nb::tuple>(value)) {
      attribute = nb::cast<Words>(value);
    } else if (nb::isinstance<Model>(value)) {
      attribute = nb::cast<Model>(value);
    } else {
      attribute = tensor_of(value);
    }
  }
  return attributes;
}

nb::dict to_dict(const Attributes& attributes) {
  nb::dict found;
  for (const auto& [key, attribute] : attributes) {
    found[key.c_str()] = std::visit(
        []<class Kind>(const Kind& value) {
          if constexpr (std::same_as<Kind, Tensor>) {
            return to_numpy(value);
          } else {
            return nb::cast(value);
          }
        },
        attribute);
  }
  return found;
}

Integers listed(const Dims& dims) { return {dims.begin(), dims.end()}; }

nb::list run(const Model& model, const nb::list& arrays) {
  const std::vector<Tensor> inputs = tensors_of(arrays);
  nb::list outputs;
  for (const Tensor& output : without_gil([&] { return model(inputs); }))
    outputs.append(to_numpy(output));
  return outputs;
}

nb::tuple profile(const Model& model, const nb::list& arrays) {
  const std::vector<Tensor> inputs = tensors_of(arrays);
  const Profile found = without_gil([&] { return model.profile(inputs); });
  nb::list steps;
  for (const StepProfile& s : found.steps) {
    steps.append(nb::make_tuple(s.name, s.operators, s.algorithm, s.problem,
                                nb::tuple(nb::cast(listed(s.shape))), s.flops, s.start, s.seconds));
  }
  return nb::make_tuple(steps, found.arena_bytes);
}

/// Returns all that a Graph needs to build the model anew: the inputs' numbers, the constants by
/// their numbers, the nodes, and the outputs' numbers. The arrays are the model's own, but for the
/// weights that it has released, which are unpacked.
nb::tuple contents(const Model& model) {
  const graph::Network network = graph::with_weights(graph::Runner::of(model).network());
  nb::list inputs;
  nb::dict constants;
  nb::list nodes;
  nb::list outputs;
  for (const auto& input : network.inputs) inputs.append(input.value);
  for (int value = 0; value < static_cast<int>(network.values.size()); ++value) {
    if (const Tensor* tensor = network.constant(value))
      constants[nb::int_(value)] = to_numpy(*tensor);
  }
  for (const graph::Node& node : network.nodes) {
    nodes.append(nb::make_tuple(node.op->name, node.name, node.operands, node.results,
                                to_dict(*node.attributes)));
  }
  for (const auto& output : network.outputs) outputs.append(output.value);
  return nb::make_tuple(inputs, constants, nodes, outputs);
}

/// In Python, a port is a name, a type's name or None, and None or a shape, in which a size that is
/// free is a name or None.
Port to_port(const std::string& name, nb::handle type, nb::handle shape) {
  Port port = {.name = name, .shape = {}, .has_type = !type.is_none()};
  if (port.has_type) port.type = parse_element_type(nb::cast<std::string>(type));
  if (shape.is_none()) return port;
  Dims& sizes = port.shape.emplace();
  for (const nb::handle size : shape) {
    sizes.push_back(nb::isinstance<nb::int_>(size) ? nb::cast<Index>(size) : any_size);
    port.axis_names.push_back(nb::isinstance<nb::str>(size) ? nb::cast<std::string>(size) : "");
  }
  return port;
}

nb::list from_ports(const std::vector<Port>& ports) {
  nb::list all;
  for (const Port& port : ports) {
    nb::list shape;
    for (const Index size : port.shape.value_or(Dims{})) {
      const std::string name = port.axis_names.empty() ? "" : port.axis_names[shape.size()];
      shape.append(size != any_size ? nb::cast(size) : name.empty() ? nb::none() : nb::cast(name));
    }
    all.append(nb::make_tuple(port.name, port.has_type ? nb::cast(name_of(port.type)) : nb::none(),
                              port.shape ? nb::object(shape) : nb::none()));
  }
  return all;
}

Model with_shapes(const Model& model, const nb::list& names_and_shapes) {
  std::vector<Port> ports;
  for (const nb::handle one : names_and_shapes)
    ports.push_back(to_port(nb::cast<std::string>(one[0]), nb::none(), one[1]));
  return graph::Runner::of(model).with_inputs(ports);
}

std::vector<std::string> external_locations(const std::filesystem::path& path) {
  const onnx::File file = onnx::parse(path);
  return {file.locations.begin(), file.locations.end()};
}

std::vector<int> add_node(Graph& graph, std::string_view op, int results,
                          const std::vector<int>& operands, const nb::dict& attributes,
                          const std::string& name) {
  std::vector<Value> values(operands.size());
  std::ranges::transform(operands, values.begin(), [](int number) { return Value{number}; });
  std::vector<int> numbers;
  for (const Value value : graph.add_many(op, results, values, to_attributes(attributes), name))
    numbers.push_back(value.number);
  return numbers;
}

}  // namespace

void bind_graphs(nb::module_& module) {
  module.def("load_file", [](const nb::bytes& name) {
    const std::filesystem::path path = std::string_view(name.c_str(), name.size());
    return without_gil([&] { return load(path); });
  });
  module.def("load_bytes", [](const nb::bytes& bytes) {
    const std::span all(static_cast<const std::byte*>(bytes.data()), bytes.size());
    return without_gil([&] { return load(all); });
  });
  module.def("external_locations", external_locations);
  nb::class_<Model>(module, "Model")
      .def("run", run)
      .def("profile", profile)
      .def("stream", [](const Model& model,
                        int axis) { return without_gil([&] { return model.stream(axis); }); })
      .def("contents", contents)
      .def("inputs", [](const Model& model) { return from_ports(model.inputs()); })
      .def("outputs", [](const Model& model) { return from_ports(model.declared_outputs()); })
      .def("with_shapes", with_shapes)
      .def("sharing_weights",
           [](const Model& model, const std::vector<Model>& donors) {
             return graph::Runner::sharing_weights(model, donors);
           })
      .def("held_bytes", &Model::held_bytes);
  nb::class_<Graph>(module, "Graph")
      .def(nb::init())
      .def(
          "input",
          [](Graph& graph, const std::string& name, nb::handle type, nb::handle shape) {
            return graph.input(to_port(name, type, shape)).number;
          },
          nb::arg(), nb::arg().none(), nb::arg().none())
      .def("constant",
           [](Graph& graph, nb::handle array) { return graph.constant(tensor_of(array)).number; })
      .def("add", add_node)
      .def(
          "output",
          [](Graph& graph, int value, const std::string& name, nb::handle type, nb::handle shape) {
            graph.output({value}, to_port(name, type, shape));
          },
          nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none())
      .def("compile", [](const Graph& graph) { return graph.compile(); })
      .def_static("operators", Graph::operators);
}

}  // namespace faltung::python
