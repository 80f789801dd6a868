// Turns ONNX's nodes into a Graph's, which mostly are the same. Tensors of the 16-bit
// floating-point types are held as float32, and are rounded at a Cast and at the outputs.
#include <unordered_map>

#include "core/text.hpp"
#include "graph/elements.hpp"
#include "onnx/file.hpp"

namespace faltung::onnx {
namespace {

constexpr Index float_code = facts_of(DType::float32).onnx_code;

bool is_half_code(Index code) {
  return is_half(graph::element_type_of(code).value_or(DType::float32));
}

bool is_among(std::string_view op, std::string_view words) {
  return std::ranges::count(split(words, ' '), op) > 0;
}

/// What a name stands for in one graph.
struct Binding {
  Value value{};   ///< A constant gets its value when it is first read.
  Index code = 0;  ///< It is sure to be the tensor's type only if that is a half, and may be 0.
  std::optional<Tensor> constant{};
  Value half{};  ///< If `value` is a tensor of halves that was widened, this is that tensor.
};

class Importer {
 public:
  Importer(const StoredGraph& source, const std::filesystem::path& path)
      : source_(source), path_(path) {}

  Graph model() && {
    for (const StoredPort& port : source_.inputs)
      bindings_[port.name] = {widened(graph_.input(port), port.code, port.name), port.code};
    add_nodes();
    for (const StoredPort& port : source_.outputs) {
      const Binding& known = bindings_.at(port.name);
      const bool has_half = known.half.number >= 0 && known.code == port.code;
      graph_.output(has_half ? known.half : narrowed(value_of(port.name), port.code, port.name),
                    port);
    }
    return std::move(graph_);
  }

  /// The body's own inputs come first, and then the tensors that the node captures. Constants need
  /// not be passed. Files often declare a body's types and shapes wrongly, so none binds.
  Model body(const Importer& outer, const StoredNode& node, Integers& codes) && {
    Index ports = 0;  // Names may repeat, so a body's inputs and outputs are numbered.
    const auto input = [&](const std::string& name) {
      return graph_.input({.name = concat(name, '#', ports++), .shape = {}, .has_type = false});
    };
    for (const StoredPort& port : source_.inputs)
      bindings_[port.name] = {input(port.name), port.code};
    for (const std::string& name : node.captured) {
      const Binding& known = outer.bindings_.at(name);
      bindings_.insert(
          {name, {known.constant ? Value() : input(name), known.code, known.constant}});
    }
    if (node.op == "If")
      input("condition");  // So even a branch that captures nothing has an input.
    add_nodes();
    codes.clear();
    for (StoredPort port : source_.outputs) {
      const Value value = value_of(port.name);
      codes.push_back(port.code != 0 ? port.code : bindings_.at(port.name).code);
      port.name += concat('#', ports++);
      graph_.output(value, port);
    }
    return std::move(graph_).compile();
  }

 private:
  Value cast(Value value, Index code, const std::string& name) {
    return graph_.add("Cast", {value}, {{"to", code}}, name);
  }
  Value widened(Value value, Index code, const std::string& name) {
    return is_half_code(code) ? cast(value, float_code, name) : value;
  }
  Value narrowed(Value value, Index code, const std::string& name) {
    return is_half_code(code) ? cast(value, code, name) : value;
  }

  Value value_of(const std::string& name) {
    Binding& binding = bindings_.at(name);
    if (binding.constant && binding.value.number < 0)
      binding.value = graph_.shared_constant(*binding.constant);
    return binding.value;
  }

  void add_nodes() {
    for (const auto& [name, stored] : source_.initializers)
      bindings_[name] = {{}, stored->code, read_tensor(*stored, path_)};
    for (const StoredNode& node : source_.nodes)
      node.op == "Constant" ? add_constant(node) : add(node);
  }

  void add_constant(const StoredNode& node) {
    if (node.attributes.size() != 1 || node.outputs.size() != 1)
      fail("Constant '", node.label(), "' must have one value and one result");
    const StoredAttribute& value = node.attributes.begin()->second;
    Binding& binding = bindings_[node.outputs[0]] = {};
    if (const auto* stored = std::get_if<TensorPointer>(&value))
      binding = {{}, (*stored)->code, read_tensor(**stored, path_)};
    const auto* plain = std::get_if<Attribute>(&value);
    if (const auto* tensor = std::get_if<Tensor>(plain)) binding.constant = *tensor;
    if (const auto* real = std::get_if<double>(plain)) binding.constant = Tensor::scalar(*real);
    if (const auto* list = std::get_if<Integers>(plain)) binding.constant = Tensor::of(*list);
    if (const auto* integer = std::get_if<Index>(plain)) {
      Tensor one = Tensor::of({*integer});
      one.shape = one.strides = {};
      binding.constant = one;
    }
    if (!binding.constant) fail("Constant '", node.label(), "' has a value that is no tensor");
  }

  Index code_of_operand(const StoredNode& node, std::size_t operand) const {
    if (operand >= node.inputs.size() || node.inputs[operand].empty()) return 0;
    return bindings_.at(node.inputs[operand]).code;
  }

  /// Returns the type of a node's first result; see Binding::code.
  Index code_of(const StoredNode& node) const {
    for (const auto& [key, attribute] : node.attributes) {
      if (const auto* stored = std::get_if<TensorPointer>(&attribute)) return (*stored)->code;
      const auto* code = std::get_if<Index>(std::get_if<Attribute>(&attribute));
      if (code != nullptr && *code != 0 && names_a_type(key)) return *code;
    }
    if (is_among(
            node.op,
            "ArgMax ArgMin DynamicQuantizeLinear QuantizeLinear Equal Greater GreaterOrEqual IsInf "
            "IsNaN Less LessOrEqual "
            "Multinomial NonMaxSuppression NonZero OptionalHasElement SequenceLength Shape Size")) {
      return 0;
    }
    const bool is_second =
        is_among(node.op, "CastLike DequantizeLinear RMSNormalization SequenceInsert Where");
    return code_of_operand(node, node.op == "OneHot" ? 2 : is_second ? 1 : 0);
  }

  static bool names_a_type(std::string_view key) {
    return key == "to" || key == "dtype" || key == "output_dtype" || key == "output_datatype";
  }

  /// `codes` receives the types of the results of a node that has a body.
  Attributes attributes_of(const StoredNode& node, Integers& codes) const {
    Attributes attributes;
    for (const auto& [key, attribute] : node.attributes) {
      if (const auto* stored = std::get_if<TensorPointer>(&attribute)) {
        attributes[key] = read_tensor(**stored, path_);
      } else if (const auto* inner = std::get_if<BodyPointer>(&attribute)) {
        attributes[key] = Importer(**inner, path_).body(*this, node, codes);
      } else if (const auto* plain = std::get_if<Attribute>(&attribute)) {
        const auto* code = std::get_if<Index>(plain);
        const bool widens =
            key != "to" && names_a_type(key) && code != nullptr && is_half_code(*code);
        attributes[key] = widens ? float_code : *plain;
      } else {
        fail(node.op, " '", node.label(), "' refers to an attribute, but is in no function");
      }
    }
    return attributes;
  }

  void add(const StoredNode& node) {
    const std::string& name = node.label();
    const auto results = static_cast<int>(node.outputs.size());
    Integers codes(results, 0);
    const Index code = codes[0] = code_of(node);
    if (is_among(node.op,
                 "Attention CausalConvWithState GRU LinearAttention LSTM RNN "
                 "SoftmaxCrossEntropyLoss Split"))
      std::ranges::fill(codes, code);
    Attributes attributes = attributes_of(node, codes);
    std::vector<Value> operands;
    for (const std::string& input : node.inputs)
      operands.push_back(input.empty() ? Value() : value_of(input));
    if (node.op == "Loop") {
      if (operands.size() < 2) operands.resize(2);
      codes.erase(codes.begin(), codes.begin() + std::min<Index>(std::ssize(codes), 1));
    }
    const Index own = std::ssize(operands);
    for (const std::string& captured : node.captured) {
      if (!bindings_.at(captured).constant) operands.push_back(value_of(captured));
    }
    if (node.op == "If" && own > 0) operands.push_back(operands[0]);
    if (attributes.contains("body")) attributes["captured"] = std::ssize(operands) - own;

    std::string_view op = node.op;
    if (op == "CastLike" && is_half_code(code)) {
      op = "Cast";
      operands.resize(1);
      attributes = {{"to", code}};
    }
    if (op == "BitCast" && !operands.empty())
      operands[0] = narrowed(operands[0], code_of_operand(node, 0), name);
    const std::vector<Value> made =
        graph_.add_many(op, results, operands, std::move(attributes), name);
    codes.resize(results);
    for (int at = 0; at < results; ++at) bindings_[node.outputs[at]] = {made[at], codes[at]};
    if ((op == "Cast" || op == "BitCast") && is_half_code(code))
      bindings_[node.outputs[0]] = {widened(made[0], code, name), code, {}, made[0]};
  }

  const StoredGraph& source_;
  const std::filesystem::path& path_;
  Graph graph_;
  std::unordered_map<std::string_view, Binding> bindings_;
};

}  // namespace

Graph import_graph(const StoredGraph& graph, const std::filesystem::path& path) {
  return Importer(graph, path).model();
}

}  // namespace faltung::onnx
