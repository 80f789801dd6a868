// Defines RNN, GRU and LSTM. One product takes the inputs of all time steps through their weights,
// and one step then holds the time loop.
#include <cctype>

#include "graph/operators/operator.hpp"

namespace faltung::graph {
namespace {

struct NamedGateFunction {
  std::string_view name;
  int parameters;
  GateFunction defaults;
};

const NamedGateFunction& gate_function_called(std::string name) {
  using enum GateFunction::Kind;
  static constexpr auto all = std::to_array<NamedGateFunction>({
      {"sigmoid", 0, {sigmoid}},
      {"tanh", 0, {tanh}},
      {"relu", 0, {relu}},
      {"affine", 2, {affine, 1, 0}},
      {"leakyrelu", 1, {leaky_relu, 0.01}},
      {"thresholdedrelu", 1, {thresholded_relu, 1}},
      {"scaledtanh", 2, {scaled_tanh, 1, 1}},
      {"hardsigmoid", 2, {hard_sigmoid, 0.2, 0.5}},
      {"elu", 1, {elu, 1}},
      {"softsign", 0, {softsign}},
      {"softplus", 0, {softplus}},
  });
  for (char& letter : name)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  const auto* found = std::ranges::find(all, name, &NamedGateFunction::name);
  if (found == all.end()) fail("there is no activation '", name, "'");
  return *found;
}

/// The functions that have an alpha or a beta take the next of its list.
std::vector<RecurrenceStep::Direction> directions_of(const Node& node, Cell cell) {
  const std::string_view way = node.word("direction", "forward");
  std::vector<RecurrenceStep::Direction> directions(way == "bidirectional" ? 2 : 1);
  directions.back().is_reverse = way != "forward";
  const std::size_t each = cell == Cell::plain ? 1 : cell == Cell::lstm ? 3 : 2;
  const Words names = node.words("activations");
  if (!names.empty() && names.size() < each * directions.size())
    fail("it needs ", each * directions.size(), " activations");
  const std::vector<double> alphas = node.reals("activation_alpha");
  const std::vector<double> betas = node.reals("activation_beta");
  auto alpha = alphas.begin();
  auto beta = betas.begin();
  for (std::size_t at = 0; at < each * directions.size(); ++at) {
    const NamedGateFunction& named = gate_function_called(!names.empty()               ? names[at]
                                                          : at % each == 0 && each > 1 ? "Sigmoid"
                                                                                       : "Tanh");
    GateFunction& function = directions[at / each].functions[at % each] = named.defaults;
    if (named.parameters >= 1 && alpha != alphas.end()) function.alpha = *alpha++;
    if (named.parameters >= 2 && beta != betas.end()) function.beta = *beta++;
  }
  return directions;
}

class RecurrentLayer {
 public:
  RecurrentLayer(Call& call, Cell cell)
      : call_(call),
        emitter_(call.emitter),
        is_batch_first_(call.node.integer("layout", 0) != 0),
        x_(time_major(call.of_rank(0, 3))),
        step_{call.reals(0).type,
              cell,
              x_.shape[0],
              x_.shape[1],
              bounded(call.of_rank(2, 3).shape[2], "the hidden size", 1),
              directions_of(call.node, cell),
              {},
              call.node.integer("input_forget", 0) != 0},
        directions_(std::ssize(step_.directions)),
        rows_(gates_of(cell) * step_.hidden) {
    if (call.node.integer("hidden_size", step_.hidden) != step_.hidden)
      fail("hidden_size is not that of R");
    if (call.node.attributes->contains("clip")) step_.clip = call.node.real("clip", 0);
  }

  void emit() {
    const Index steps = step_.steps;
    const Slot all =
        emitter_.temporary(x_.type, {steps + 2, directions_, step_.batch, step_.hidden});
    const Dims plane = {directions_, step_.batch, step_.hidden};
    const auto state = [&](int number) {
      return time_major(all.sliced(0, steps + number, 1).split(plane));
    };
    for (const int number : {0, 1})
      copy(emitter_, state(number),
           call_.has(5 + number) ? operand(5 + number, state(number).shape)
                                 : emitter_.scalar(0, x_.type));

    const Slot weights = dense(operand(2, {directions_, rows_, step_.hidden}));
    const Slot extra = call_.has(7) ? dense(operand(7, {directions_, 3 * step_.hidden}))
                       : step_.cell == Cell::gru_reset_after && call_.has(3)
                           ? dense(biases().sliced(1, 2 * rows_ - step_.hidden, step_.hidden))
                           : Slot{};
    const Slot lengths =
        call_.has(4) ? arranged(emitter_, call_.indices(4).split({step_.batch}), DType::int64, {0})
                     : Slot{};
    const Slot sums = input_sums();
    if (!emitter_.skips(all))
      emitter_.emit({all.place, {sums.place, weights.place, extra.place, lengths.place}, step_});

    const Slot results = all.sliced(0, 0, steps);
    call_.alias(is_batch_first_ ? results.permuted({2, 0, 1, 3}) : results);
    for (int number = 0; call_.wants(number + 1); ++number) call_.alias(state(number), number + 1);
  }

 private:
  /// It is its own inverse.
  Slot time_major(const Slot& slot) const {
    return is_batch_first_ ? slot.permuted({1, 0, 2}) : slot;
  }

  const Slot& operand(int number, const Dims& shape) const {
    const Slot& given = call_[number];
    if (given.type != x_.type)
      fail<TypeError>("operand ", number, " is ", name_of(given.type), ", but the input is ",
                      name_of(x_.type));
    if (given.shape != shape)
      fail("operand ", number, " has the shape ", given.shape, ", where ", shape, " is needed");
    return given;
  }

  Slot dense(const Slot& slot) const {
    return arranged(emitter_, slot, slot.type, plain_order(slot.rank()));
  }
  const Slot& biases() const { return operand(3, {directions_, 2 * rows_}); }

  /// Returns the biases that can be added ahead of the loop.
  Slot summed_biases() const {
    const Slot sum = emitter_.temporary(x_.type, {directions_, rows_});
    const Index both = step_.cell == Cell::gru_reset_after ? rows_ - step_.hidden : rows_;
    map(emitter_, sum.sliced(1, 0, both), Map::add,
        {biases().sliced(1, 0, both), biases().sliced(1, rows_, both)});
    copy(emitter_, sum.sliced(1, both, rows_ - both), biases().sliced(1, both, rows_ - both));
    return sum.split({directions_ * rows_});
  }

  Slot input_sums() const {
    const Slot weight = reshaped(emitter_, operand(1, {directions_, rows_, x_.shape[2]}),
                                 {directions_ * rows_, x_.shape[2]});
    std::vector<Operand> operands = {x_, weight};
    if (call_.has(3)) operands.emplace_back(summed_biases());
    return expand(emitter_, "Linear", operands, {}, call_.node.layer);
  }

  Call& call_;
  Emitter& emitter_;
  bool is_batch_first_;
  Slot x_;
  RecurrenceStep step_;
  Index directions_;
  Index rows_;  ///< The weights of one direction have so many rows.
};

void gru(Call& call) {
  RecurrentLayer(
      call, call.node.integer("linear_before_reset", 0) != 0 ? Cell::gru_reset_after : Cell::gru)
      .emit();
}

}  // namespace

Operators recurrent_operators() {
  static constexpr auto operators = std::to_array<Operator>({
      {"RNN", [](Call& call) { RecurrentLayer(call, Cell::plain).emit(); }, 3, 6,
       "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional "
       "hidden_size layout",
       0, 2},
      {"GRU", gru, 3, 6,
       "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional "
       "hidden_size layout linear_before_reset",
       0, 2},
      {"LSTM", [](Call& call) { RecurrentLayer(call, Cell::lstm).emit(); }, 3, 8,
       "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional "
       "hidden_size layout input_forget",
       0, 3},
  });
  return operators;
}

}  // namespace faltung::graph
