// Each node first runs as a model of its own. The whole graph, with its folding, fusing and shared
// memory, must then give the same types and shapes, and the same values where those are exact.
#include <cmath>

#include "faltung/faltung.hpp"
#include "nodes.hpp"

namespace faltung::fuzz {
namespace {

struct Known {
  Value value;  ///< In the whole graph.
  Tensor tensor;
  bool computed = true;  ///< If not, it is too large or comes from such, and only has a shape.
  bool exact = true;     ///< Whether no order of the sums and products could change it.
};

struct Node {
  const graph::Operator* op = nullptr;
  std::vector<std::optional<Known>> operands;
  Attributes attributes;
  int results = 1;
};

bool holds_small_whole_numbers(const Tensor& tensor) {
  return std::ranges::all_of(tensor.reals(),
                             [](double x) { return std::abs(x) <= 64 && x == std::floor(x); });
}

/// Its results or, for `shapes`, their shapes and a number of each one's type.
std::vector<Tensor> run_alone(const Node& node, bool shapes) {
  Graph graph;
  std::vector<Tensor> inputs;
  std::vector<Value> operands;
  for (const std::optional<Known>& operand : node.operands) {
    Value& value = operands.emplace_back();
    if (!operand) continue;
    value = graph.input(concat(inputs.size()), operand->tensor.type);
    inputs.push_back(operand->tensor);
  }
  for (const Value result :
       graph.add_many(node.op->name, node.results, operands, node.attributes)) {
    graph.output(concat(result.number), shapes ? graph.add("Shape", {result}) : result);
    if (!shapes) continue;
    const Value zero = graph.constant(Tensor::scalar(0));
    graph.output(concat("type ", result.number), graph.add("CastLike", {zero, result}));
  }
  return graph.compile()(inputs);
}

/// Refusals are no failure, so CTest looks at how many outputs got past them.
struct Compared {
  long count = 0;
  ~Compared() { std::printf("compared %ld outputs\n", count); }
} compared;

class Trial {
 public:
  Trial(const std::uint8_t* data, std::size_t size) : c_(data, size) {}

  void run() {
    const ScopedOptions scope(
        {.threads = 1, .accuracy = Accuracy::strict, .isa = c_.among({"auto", "baseline"})});
    for (int nodes = c_.between(1, 10); nodes > 0 && !doomed_; --nodes) {
      try {
        add_node();
      } catch (const std::invalid_argument& error) {  // A ValueError or a TypeError.
        trace(error.what());
      }
    }
    for (const Known& known : known_) {
      if (known.computed && (&known == &known_.back() || c_.one_in(4))) output(known);
    }
    if (outputs_.empty()) return;
    try {
      const Model model = graph_.compile();
      compare(model(inputs_));
      if (c_.one_in(4)) model.profile(inputs_);
    } catch (const std::invalid_argument& error) {
      require(doomed_, "sound nodes make a sound graph", error.what());
    }
  }

 private:
  Known source(const Tensor& tensor, bool constant) {
    if (!is_small(tensor.shape)) return {{}, tensor, false, false};
    Known known = {{}, tensor, true, holds_small_whole_numbers(tensor)};
    if (constant) {
      known.value = graph_.constant(tensor);
      return known;
    }
    std::optional<Dims> shape = tensor.shape;
    for (int axis = 0; axis < shape->size(); ++axis) {
      if (c_.one_in(8)) (*shape)[axis] = any_size;
    }
    if (c_.one_in(8)) shape.reset();
    known.value = graph_.input(concat(inputs_.size()), tensor.type, shape);
    inputs_.push_back(tensor);
    return known;
  }

  Known earlier() { return c_.one_in(3) ? c_.one_of(known_) : known_.back(); }

  Known first_operand(const graph::Operator& op) {
    if (!known_.empty() && !op.needs_known(0) && !c_.one_in(8)) return earlier();
    Integers sizes(c_.dare() ? c_.between(0, max_rank) : c_.among({4, 3, 2, 5}));
    for (Index& size : sizes) size = c_.or_wild(c_.among({2, 1, 3, 4, 6, 10}));
    const auto type = op.name.ends_with("Integer")
                          ? c_.among({DType::int8, DType::uint8})
                          : static_cast<DType>(c_.one_in(4) ? c_.between(0, 12) : 0);
    const Tensor tensor = op.name == "ConstantOfShape"
                              ? Tensor::of(sizes)
                              : make_tensor(c_, type, op.name == "Range" ? Dims{} : Dims(sizes));
    return known_.emplace_back(source(tensor, c_.one_in(4)));
  }

  /// Those that the passes rewrite come more often.
  const graph::Operator* choose_operator() {
    // The others cannot be compared with a run by themselves. The fuzzer of files reaches them.
    const graph::Operator* any = c_.one_of(graph::all_operators());
    if (!any->is_eager() && !any->varies && c_.one_in(2)) return any;
    return graph::find_operator(c_.among({"Conv", "Add", "Mul", "Relu", "Concat", "MaxPool", "Pad",
                                          "MatMul", "ConvTranspose", "BatchNormalization",
                                          "ConvInteger", "MatMulInteger", "ConvTransposeInteger"}));
  }

  Node choose_node() {
    Node node;
    const graph::Operator& op = *(node.op = choose_operator());
    const Known first = first_operand(op);
    NodeMaker maker(c_, op, first.tensor);
    node.operands = {first};
    const int count = c_.between(op.least_operands, std::min(op.most_operands, 5));
    for (int number = 1; number < count; ++number) {
      std::optional<Known>& operand = node.operands.emplace_back();
      if (number >= op.least_operands && c_.one_in(6)) continue;
      const bool reuses = op.needs_known(number) ? c_.dare() : c_.one_in(3);
      if (reuses) operand = earlier();
      // A last bit that differed in the whole graph would change a shape or an index there.
      const bool decides = op.needs_known(number) || op.name.starts_with("Gather") ||
                           op.name.find("Scatter") != std::string_view::npos ||
                           op.name.ends_with("Loss") ||
                           is_among(op.name,
                                    "Attention GRU LSTM MaxRoiPool MaxUnpool ReverseSequence RNN "
                                    "RoiAlign RotaryEmbedding");
      if (operand && decides && !operand->exact) operand.reset();
      if (operand) continue;
      const Tensor tensor = maker.operand(number);
      operand = source(tensor, !c_.one_in(4));
    }
    node.attributes = maker.attributes();
    node.results = c_.between(1, std::min(op.most_results, 3));
    return node;
  }

  void add_node() {
    const Node node = choose_node();
    std::vector<Value> operands;
    bool computed = true;
    bool exact = !is_among(node.op->name, "Div BatchNormalization Sigmoid HardSigmoid Erf");
    std::string line(node.op->name);
    for (const std::optional<Known>& operand : node.operands) {
      operands.push_back(operand ? operand->value : Value{});
      if (!operand) continue;
      line += concat(" #", operand->value.number, ' ', name_of(operand->tensor.type),
                     operand->tensor.shape);
      computed = computed && operand->computed;
      exact = exact && operand->exact;
    }
    trace(line);
    const auto add = [&] {
      return graph_.add_many(node.op->name, node.results, operands, node.attributes);
    };

    std::vector<Tensor> results;
    try {
      const std::vector<Tensor> shapes = run_alone(node, true);
      for (std::size_t at = 0; at < shapes.size(); at += 2)
        results.push_back(repeated(shapes[at + 1].type, Dims(shapes[at].integers())));
      computed = computed && std::ranges::all_of(results, is_small, &Tensor::shape);
      if (computed) results = run_alone(node, false);
    } catch (const std::invalid_argument&) {
      // The passes see a node before its operator has checked it.
      if (computed && c_.one_in(4)) {
        output({add()[0], {}, true, false});
        doomed_ = true;
      }
      throw;
    }
    const std::vector<Value> values = computed ? add() : std::vector<Value>(node.results);
    for (int at = 0; at < node.results; ++at) {
      known_.push_back({values[at], results[at], computed,
                        computed && exact && holds_small_whole_numbers(results[at])});
    }
  }

  void output(const Known& known) {
    graph_.output(concat(outputs_.size()), known.value);
    outputs_.push_back(known);
  }

  void compare(const std::vector<Tensor>& found) const {
    for (std::size_t at = 0; at < outputs_.size() && !doomed_; ++at) {
      const Known& known = outputs_[at];
      const std::string name = concat('#', known.value.number);
      require(found[at].type == known.tensor.type, "the types agree", name);
      require(found[at].shape == known.tensor.shape, "the shapes agree", name);
      require(!known.exact || found[at].reals() == known.tensor.reals(), "the values agree", name);
      ++compared.count;
    }
  }

  Choices c_;
  Graph graph_;
  std::vector<Tensor> inputs_;
  std::vector<Known> known_;
  std::vector<Known> outputs_;
  bool doomed_ = false;  ///< Whether the graph has a node that failed by itself.
};

}  // namespace
}  // namespace faltung::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  faltung::fuzz::Trial(data, size).run();
  return 0;
}
