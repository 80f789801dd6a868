// Implements the public Graph, which builds a network, and Model, which runs it.
#include <atomic>

#include "graph/operators/operator.hpp"
#include "graph/runner.hpp"

namespace faltung {
namespace {

/// Returns a list of the operator's attributes, for the end of a message.
std::string attributes_of(std::string_view name) {
  const graph::Operator* op = graph::find_operator(name);
  if (op == nullptr || op->attributes.empty()) return "";
  return concat("; its attributes are ", join(split(op->attributes, ' '), ", "));
}

/// Adds an input or an output, whose name must be new. If memory runs out, the name stays free.
template <class End>
void append(std::vector<End>& ends, std::set<std::string, std::less<>>& names, End end,
            std::string_view role) {
  if (names.contains(end.name)) fail("there is already an ", role, " called '", end.name, "'");
  if (ends.size() == ends.capacity()) ends.reserve(2 * ends.size() + 1);
  names.emplace(end.name);
  ends.push_back(std::move(end));
}

void check_room(const graph::Network& network, std::size_t more) {
  if (network.values.size() + more <= graph::most_tensors) return;
  fail("the graph would have ", network.values.size() + more,
       " inputs, constants and results of nodes, and the limit is ", graph::most_tensors);
}

}  // namespace

Graph::Graph() : network_(std::make_unique<graph::Network>()) {
  static std::atomic<std::uint64_t> graphs = 0;
  network_->serial = ++graphs;
  network_->names = std::make_shared<std::deque<std::string>>();
}
Graph::~Graph() = default;
Graph::Graph(Graph&&) noexcept = default;
Graph& Graph::operator=(Graph&&) noexcept = default;

graph::Network& Graph::network() const {
  if (!network_) fail("this Graph was moved from; assign another to it before it is used");
  return *network_;
}

Value Graph::input(const std::string& name, DType type, const std::optional<Dims>& shape) {
  return input({name, type, shape});
}

Value Graph::input(const Port& port) {
  check_room(network(), 1);
  graph::check_port(port);
  const int number = network().add_value();
  append(network().inputs, network().input_names, {port, number}, "input");
  return {number, network().serial};
}

Value Graph::constant(const Tensor& tensor) {
  return shared_constant(graph::converted(tensor, tensor.type));
}

Value Graph::shared_constant(const Tensor& tensor) {
  check_room(network(), 1);
  graph::check_tensor("the tensor", tensor);
  if (!tensor.owner) fail("a shared constant needs an owner, which keeps its elements alive");
  return {network().add_constant(tensor), network().serial};
}

Value Graph::add(std::string_view op, const std::vector<Value>& operands, Attributes attributes,
                 const std::string& name) {
  return add_many(op, 1, operands, std::move(attributes), name)[0];
}

std::vector<Value> Graph::add_many(std::string_view op, int results,
                                   const std::vector<Value>& operands, Attributes attributes,
                                   const std::string& name) {
  if (const auto lacking = graph::missing(op, results, attributes); !lacking.empty())
    fail("Faltung does not have ", join(lacking, ", "),
         graph::missing(op, 1, attributes).empty() ? "" : attributes_of(op));
  check_room(network(), results);
  graph::Node node;
  node.op = graph::find_operator(op);
  std::string own_name = name.empty() ? concat(op, '_', network().nodes.size()) : name;
  node.name = own_name;
  node.label = op;
  if (std::ssize(operands) < node.op->least_operands ||
      std::ssize(operands) > node.op->most_operands) {
    fail(op, " '", node.name, "' has ", counted(operands.size(), "operand"), "; it takes ",
         node.op->least_operands, " to ", node.op->most_operands);
  }
  for (const Value operand : operands) {
    const bool optional = std::ssize(node.operands) >= node.op->least_operands &&
                          (node.op->most_operands != graph::any_number || node.op->is_eager());
    if (!optional || operand.number != graph::absent)
      check(operand, concat("operand ", node.operands.size(), " of ", op, " '", node.name, "'"));
    node.operands.push_back(operand.number);
  }
  int nesting = network().nesting;
  for (auto& [key, attribute] : attributes) {
    if (const auto* body = std::get_if<Model>(&attribute))
      nesting = std::max(nesting, graph::Runner::of(*body).network().nesting + 1);
    if (auto* tensor = std::get_if<Tensor>(&attribute))
      *tensor = graph::converted(*tensor, tensor->type);
  }
  if (nesting > graph::most_nesting)
    fail("its bodies nest more deeply than the limit of ", graph::most_nesting);
  node.attributes = std::make_shared<Attributes>(std::move(attributes));
  node.name = network().names->emplace_back(std::move(own_name));
  std::vector<Value> values(results, {.owner = network().serial});
  for (Value& value : values) node.results.push_back(value.number = network().add_value());
  network().nodes.push_back(std::move(node));
  network().nesting = nesting;
  return values;
}

void Graph::output(const std::string& name, Value value) {
  check(value, concat("the output '", name, "'"));
  append(network().outputs, network().output_names,
         {network().names->emplace_back(name), value.number}, "output");
}

void Graph::output(Value value, const Port& declared) {
  auto kept = std::make_shared<Port>(declared);
  output(declared.name, value);
  network().outputs.back().declared = std::move(kept);
}

void Graph::check(Value value, std::string_view role) const {
  const bool is_foreign = value.owner != 0 && value.owner != network().serial;
  if (is_foreign || value.number < 0 || value.number >= std::ssize(network().values))
    fail(role, " is missing, or is not of this graph");
}

Model Graph::compile() const& { return Model(std::make_shared<graph::Runner>(network())); }

Model Graph::compile() && {
  graph::Network taken = std::move(network());
  network_.reset();
  return Model(std::make_shared<graph::Runner>(std::move(taken)));
}

std::vector<std::string_view> Graph::operators() {
  std::vector<std::string_view> names;
  for (const graph::Operator* op : graph::all_operators()) names.push_back(op->name);
  std::ranges::sort(names);
  return names;
}

graph::Runner& Model::runner() const {
  if (!runner_) fail("this Model was moved from; assign another to it before it is used");
  return *runner_;
}

std::vector<Tensor> Model::operator()(const std::vector<Tensor>& inputs) const {
  return runner().run(inputs, nullptr);
}

Profile Model::profile(const std::vector<Tensor>& inputs) const {
  Profile profile;
  runner().run(inputs, &profile);
  return profile;
}

std::vector<Port> Model::inputs() const {
  return {runner().network().inputs.begin(), runner().network().inputs.end()};
}

std::vector<std::string> Model::outputs() const {
  std::vector<std::string> names;
  for (const auto& output : runner().network().outputs) names.emplace_back(output.name);
  return names;
}

std::vector<Port> Model::declared_outputs() const {
  std::vector<Port> ports;
  for (const auto& output : runner().network().outputs) {
    const Port bare = {.name = std::string(output.name), .shape = {}, .has_type = false};
    ports.push_back(output.declared ? *output.declared : bare);
  }
  return ports;
}

Model Model::with_shapes(const Shapes& shapes) const {
  std::vector<Port> ports;
  for (const auto& [name, shape] : shapes) ports.push_back({.name = name, .shape = shape});
  return runner().with_inputs(ports);
}

std::size_t Model::held_bytes() const { return runner().held_bytes(); }

}  // namespace faltung
