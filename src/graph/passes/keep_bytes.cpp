// A quantizer wraps each operator in DequantizeLinear and QuantizeLinear. This pass lets the
// tensors stay bytes in between:
//
//   - A node that only moves or selects elements does so before they are dequantized.
//   - A convolution or a product with quantized weights becomes one on integers.
//   - What is a function of one tensor of bytes, element by element, becomes a table.
//   - An average is taken of integers, and is then the same on every CPU.
//
// It writes the nodes anew, and leaves those that it has passed by to prune().
#include <numeric>

#include "faltung/options.hpp"
#include "graph/operators/integer_layer.hpp"
#include "graph/operators/windows.hpp"
#include "graph/passes/coding.hpp"
#include "graph/passes/passes.hpp"
#include "kernels/select.hpp"

namespace faltung::graph {
namespace {

bool is_one_of(const Node& node, std::string_view names) {
  return std::ranges::count(faltung::split(names, ' '), node.op->name) > 0;
}

/// Returns whether each element of the node's results is one of its first operand's, or is 0.
bool only_selects(const Network& network, const Node& node) {
  if (node.is("Pad"))
    return node.operand(2) == absent || only_number(network, node.operands[2]) == 0;
  if (node.is("Resize")) {
    return node.word("mode", "nearest") == "nearest" &&
           node.word("coordinate_transformation_mode", "") != "tf_crop_and_resize";
  }
  if (node.is("MaxPool")) {  // No window may hold padding alone.
    const auto list = [&](std::string_view key) {
      const Integers given = node.integers(key).value_or(Integers{});
      return given.empty() ? Integers{0} : given;
    };
    return node.results.size() == 1 && std::ranges::max(list("dilations")) <= 1 &&
           std::ranges::max(list("pads")) < std::ranges::min(list("kernel_shape"));
  }
  return is_one_of(node,
                   "DepthToSpace Flatten Gather GatherElements Reshape Slice SpaceToDepth Split "
                   "Squeeze Transpose Unsqueeze");
}

bool is_elementwise(const Node& node) {
  return is_one_of(
      node,
      "Abs Add Atan Ceil Celu Clip Cos DequantizeLinear Div Elu Erf Exp Floor Gelu "
      "HardSigmoid HardSwish LeakyRelu Log Max Min Mish Mul Neg Pow PRelu QuantizeLinear "
      "Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Softplus Softsign Sqrt Sub Swish "
      "Tanh ThresholdedRelu");
}

/// A constant under a DequantizeLinear, with one scale or with one for each index of an axis.
struct QuantizedConstant {
  Tensor values;
  Tensor scale;  ///< It has one axis.
  int zero;
  int axis;  ///< It is -1 if there is one scale.
};

class ByteKeeper {
 public:
  explicit ByteKeeper(Network& network) : network_(network) {}

  void run() {
    for (Node& node : std::exchange(network_.nodes, {})) {
      for (int& value : node.operands) value = source_of(value);
      origin_ = &node;
      try {
        if (rewrite(node)) continue;
      } catch (const std::invalid_argument&) {
        // The node stays as it is, and reports its own fault.
      }
      keep(std::move(node));
    }
    for (Network::Output& output : network_.outputs) output.value = source_of(output.value);
    network_.nodes.assign(std::make_move_iterator(nodes_.begin()),
                          std::make_move_iterator(nodes_.end()));
    network_.prune();
  }

 private:
  /// A value that is `entries[byte]` wherever `source` holds that byte.
  struct Table {
    int source;
    DType source_type;
    Tensor entries;
  };

  int source_of(int value) const {
    const auto found = replaced_.find(value);
    return found != replaced_.end() ? found->second : value;
  }

  const Node* producer(int value) const {
    const auto found = producers_.find(value);
    return found != producers_.end() ? found->second : nullptr;
  }

  std::optional<ByteCoding> dequantized(int value) const {
    return coding_of(network_, producer(value), "DequantizeLinear");
  }

  const Node& keep(Node node) {
    const Node& kept = nodes_.emplace_back(std::move(node));
    for (const int value : kept.results) producers_[value] = &kept;
    return kept;
  }

  /// Adds a node under the name of the one that is being rewritten, and returns its result.
  int add(std::string_view op, std::vector<int> operands, Attributes attributes = {}) {
    return keep({find_operator(op),
                 origin_->name,
                 std::string(op),
                 std::move(operands),
                 {network_.add_value()},
                 std::make_shared<Attributes>(std::move(attributes))})
        .results[0];
  }

  /// Returns a copy of the node with another first operand, and with results of its own.
  Node applied(Node node, int operand) {
    node.operands[0] = operand;
    for (int& value : node.results) value = network_.add_value();
    return node;
  }

  bool give(const Node& node, int value) {
    replaced_[node.results[0]] = value;
    return true;
  }

  bool rewrite(const Node& node) {
    if (node.operand(0) == absent) return false;
    if (coding_of(network_, &node, "QuantizeLinear")) return give(node, quantized(node));
    tabulate(node);
    if (node.is("Transpose") && transpose_constant(node)) return true;
    if (!dequantized(node.operands[0])) return false;
    if (only_selects(network_, node)) return select_bytes(node);
    if (is_one_of(node, "AveragePool GlobalAveragePool ReduceMean")) return average_integers(node);
    return is_one_of(node, "Conv ConvTranspose Gemm MatMul") && multiply_integers(node);
  }

  /// Notes the table of the node's result, if that is a function of one tensor of bytes.
  void tabulate(const Node& node) {
    if (!is_elementwise(node)) return;
    std::optional<Table> table;
    std::vector<Operand> operands;
    for (const int value : node.operands) {
      if (value == absent) {
        operands.emplace_back();
        continue;
      }
      if (const Tensor* constant = network_.constant(value)) {
        const bool is_coding = !operands.empty() && node.op->name.ends_with("uantizeLinear");
        if (!constant->shape.empty() && !(is_coding && only_number(network_, value))) return;
        operands.emplace_back(*constant);
        continue;
      }
      const std::optional<Table> own = table_of(node, value, operands.empty());
      if (!own || (table && table->source != own->source)) return;
      table = own;
      operands.emplace_back(own->entries);
    }
    if (!table) return;
    // The last kernels are the portable ones, so that the table is the same on every CPU.
    const ScopedOptions portable({.isa = available_kernels().back()->name});
    Emitter now(Emitter::Mode::eager);
    table->entries = now.tensor(expand(now, node.op->name, operands, *node.attributes));
    tables_[node.results[0]] = *table;
  }

  std::optional<Table> table_of(const Node& reader, int value, bool is_first) const {
    if (const auto found = tables_.find(value); found != tables_.end()) return found->second;
    const std::optional<ByteCoding> coding = coding_of(network_, &reader, "DequantizeLinear");
    if (!coding || !is_first) return std::nullopt;
    return Table{value, coding->type, all_bytes(coding->type)};
  }

  static Tensor all_bytes(DType type) {
    Integers numbers(256);
    std::iota(numbers.begin(), numbers.end(), 0);
    return converted(Tensor::of(numbers), type);
  }

  /// Returns the result of a QuantizeLinear.
  int quantized(const Node& node, bool may_split = true) {
    const Node* const before = producer(node.operands[0]);
    const auto is_tabulated = [&](int value) { return tables_.contains(value); };
    if (may_split && before != nullptr && before->is("Concat") &&
        std::ranges::any_of(before->operands, is_tabulated)) {
      Node joined = applied(*before, before->operands[0]);
      for (int& part : joined.operands) part = quantized(applied(node, part), false);
      return keep(std::move(joined)).results[0];
    }
    if (dequantized(node.operands[0]) == coding_of(network_, &node, "QuantizeLinear"))
      return before->operands[0];
    tabulate(node);
    const auto found = tables_.find(node.results[0]);
    if (found == tables_.end()) return keep(node).results[0];
    const Table table = found->second;
    if (table.entries.integers() == all_bytes(table.source_type).integers()) return table.source;
    const int result = add("Gather", {network_.add_constant(table.entries), table.source});
    nodes_.back().label = before->label + '+' + node.label;
    tables_[result] = table;
    return result;
  }

  bool select_bytes(const Node& node) {
    const Node& decoder = *producer(node.operands[0]);
    Node on_bytes = applied(node, decoder.operands[0]);
    if (node.is("Pad")) {
      on_bytes.operands.resize(std::max<std::size_t>(on_bytes.operands.size(), 3), absent);
      const ByteCoding coding = dequantized(node.operands[0]).value();
      on_bytes.operands[2] = network_.add_constant(Tensor::scalar(coding.zero, coding.type));
    }
    const std::vector<int> bytes = keep(std::move(on_bytes)).results;
    for (std::size_t at = 0; at < bytes.size(); ++at) {
      const Node& decoded = keep(applied(decoder, bytes[at]));
      tabulate(decoded);
      replaced_[node.results[at]] = decoded.results[0];
    }
    return true;
  }

  bool average_integers(const Node& node) {
    Node decoder = applied(*producer(node.operands[0]), producer(node.operands[0])->operands[0]);
    const int scale =
        network_.add_constant(Tensor::scalar(dequantized(node.operands[0]).value().scale));
    decoder.operands[1] = network_.add_constant(Tensor::scalar(1));
    Node average = applied(node, keep(std::move(decoder)).results[0]);
    if (node.is("AveragePool")) {
      Attributes attributes = *node.attributes;
      attributes["divides_last"] = Index{1};
      average.attributes = std::make_shared<Attributes>(std::move(attributes));
    }
    return give(node, add("Mul", {keep(std::move(average)).results[0], scale}));
  }

  std::optional<QuantizedConstant> quantized_constant(int value) const {
    const Node* const decoder = producer(value);
    if (decoder == nullptr || !decoder->is("DequantizeLinear")) return std::nullopt;
    const Tensor* const values = network_.constant(decoder->operands[0]);
    const Tensor* const scale = network_.constant(decoder->operands[1]);
    const int zero = decoder->operand(2);
    if (values == nullptr || scale == nullptr || scale->type != DType::float32 ||
        scale->shape.size() > 1 || decoder->integer("block_size", 0) != 0 ||
        decoder->integer("output_dtype", 0) > facts_of(DType::float32).onnx_code ||
        (zero != absent &&
         (network_.constant(zero) == nullptr || network_.constant(zero)->type != values->type))) {
      return std::nullopt;
    }
    const Tensor scales = evaluate("Reshape", {*scale, Tensor::of({-1})});
    if (zero != absent && std::ssize(network_.constant(zero)->integers()) != scales.shape[0])
      return std::nullopt;
    if (scales.shape[0] == 1) return QuantizedConstant{*values, scales, zero, -1};
    const int axis = to_axis(decoder->integer("axis", 1), values->shape.size());
    if (scales.shape[0] != values->shape[axis]) return std::nullopt;
    return QuantizedConstant{*values, scales, zero, axis};
  }

  /// PyTorch exports a linear layer's weight with its Transpose after the DequantizeLinear.
  bool transpose_constant(const Node& node) {
    const std::optional<QuantizedConstant> matrix = quantized_constant(node.operands[0]);
    if (!matrix || matrix->values.shape.size() != 2 ||
        node.integers("perm").value_or(Integers{1, 0}) != Integers{1, 0}) {
      return false;
    }
    return give(node, add("DequantizeLinear",
                          {network_.add_constant(evaluate("Transpose", {matrix->values})),
                           network_.add_constant(matrix->scale), matrix->zero},
                          {{"axis", Index{matrix->axis == 0 ? 1 : 0}}}));
  }

  /// Returns whether the node is one that the layers on integers can stand for.
  static bool has_integer_form(const Node& node, const Dims& weight) {
    if (node.is("Conv")) return weight.size() > 2;
    if (node.is("MatMul")) return weight.size() == 2;
    if (node.is("Gemm")) {
      return weight.size() == 2 && node.integer("transA", 0) == 0 && node.real("alpha", 1) == 1 &&
             node.real("beta", 1) == 1;
    }
    if (weight.size() <= 2 || node.attributes->contains("output_shape") ||
        node.word("auto_pad", "").starts_with("SAME")) {
      return false;
    }
    const int rank = weight.size() - 2;
    return std::ranges::equal(per_axis(node, "output_padding", rank, 0),
                              per_axis(node, "strides", rank, 1), std::less{});
  }

  bool multiply_integers(const Node& node) {
    std::optional<QuantizedConstant> weight = quantized_constant(node.operands[1]);
    if (!weight || !is_byte(weight->values.type) || !has_integer_form(node, weight->values.shape))
      return false;
    const bool convolves = node.op->name.starts_with("Conv");
    const bool outputs_first = node.is("Conv") || node.integer("transB", 0) != 0;
    const int output_axis = outputs_first ? 0 : 1;
    const Dims shape = weight->values.shape;
    const Index groups =
        node.is("ConvTranspose") ? bounded(node.integer("group", 1), "group", 1) : 1;
    const Index outputs = shape[output_axis] * groups;
    if ((weight->axis >= 0 && weight->axis != output_axis) || outputs == 0) return false;
    // A sum that could overflow is left to floating point.
    const bool is_narrow = weight->values.type == DType::int8 && is_zero(weight->zero);
    if (size_of_axes(shape, 0, shape.size()) / outputs >
        INT32_MAX / (255 * (is_narrow ? 128 : 255)))
      return false;

    const Node& decoder = *producer(node.operands[0]);
    const Tensor repeats = Tensor::of({outputs / weight->scale.shape[0]});
    const Tensor scale =
        evaluate("Mul", {evaluate("Tile", {weight->scale, repeats}),
                         Tensor::scalar(dequantized(node.operands[0]).value().scale)});
    const int bias = node.operand(bias_operand);
    const int integer_bias = bias_in_steps_of(scale, bias);
    const Tensor values =
        outputs_first && !convolves ? evaluate("Transpose", {weight->values}) : weight->values;
    Attributes geometry = convolves ? *node.attributes : Attributes{};
    if (node.is("ConvTranspose") && node.word("auto_pad", "") == "VALID") geometry.erase("pads");
    if (node.is("ConvTranspose")) geometry.erase("auto_pad");
    const int sums = add(convolves ? concat(node.op->name, "Integer") : "MatMulInteger",
                         {decoder.operands[0], network_.add_constant(values), decoder.operands[2],
                          weight->zero, integer_bias},
                         std::move(geometry));
    const int reals = add("DequantizeLinear", {sums, network_.add_constant(scale)},
                          {{"axis", Index{convolves ? 1 : -1}}});
    if (bias == absent || integer_bias != absent) return give(node, reals);
    if (!convolves) return give(node, add("Add", {reals, bias}));
    Integers by_channel(shape.size() - 1, 1);
    by_channel[0] = outputs;
    const int column = add("Reshape", {bias, network_.add_constant(Tensor::of(by_channel))});
    return give(node, add("Add", {reals, column}));
  }

  bool is_zero(int constant) const {
    return constant == absent ||
           std::ranges::all_of(network_.constant(constant)->integers(), std::logical_not{});
  }

  /// Returns the integers of a bias that is quantized with the scale of the sums, or else `absent`.
  int bias_in_steps_of(const Tensor& scale, int value) {
    const std::optional<QuantizedConstant> bias = quantized_constant(value);
    if (!bias || bias->values.type != DType::int32 || bias->values.shape != scale.shape ||
        !is_zero(bias->zero)) {
      return absent;
    }
    const std::vector<double> own =
        evaluate("Expand", {bias->scale, Tensor::of({scale.shape[0]})}).reals();
    const auto is_near = [](double a, double b) {
      return std::abs(a - b) <= 0x1p-22 * std::abs(b);
    };
    return std::ranges::equal(own, scale.reals(), is_near) ? network_.add_constant(bias->values)
                                                           : absent;
  }

  Network& network_;
  const Node* origin_ = nullptr;
  std::deque<Node> nodes_;
  std::map<int, const Node*> producers_;
  std::map<int, int> replaced_;
  std::map<int, Table> tables_;
};

}  // namespace

void keep_bytes(Network& network) { ByteKeeper(network).run(); }

}  // namespace faltung::graph
