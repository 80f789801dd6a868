// An instruction works on the accumulator if that holds one of its operands, and reads the others
// from their slots. A result gets a slot only if something will read it from there.
#include "training/strip_program.hpp"

#include <algorithm>
#include <optional>
#include <utility>

namespace faltung::training {
namespace {

using Kind = StripStep::Kind;

int arity_of(Map function) {
  return function < Map::add ? 1 : function < Map::multiply_add ? 2 : 3;
}

/// A function's own steps, by the position of the operand that is in the accumulator.
struct OwnSteps {
  Map function;
  std::array<std::optional<Kind>, 3> kinds;
};

constexpr OwnSteps own_steps[] = {
    {Map::add, {Kind::add, Kind::add}},
    {Map::subtract, {Kind::subtract, Kind::subtract_from}},
    {Map::multiply, {Kind::multiply, Kind::multiply}},
    {Map::divide, {Kind::divide}},
    {Map::less, {Kind::less, Kind::greater}},
    {Map::less_equal, {Kind::less_equal, Kind::greater_equal}},
    {Map::multiply_add, {Kind::multiply_add, Kind::multiply_add, Kind::add_product}},
    {Map::outside, {Kind::outside}},
    {Map::select, {Kind::select, Kind::keep_if, Kind::replace_if}},
};

/// How an instruction is run.
struct Choice {
  int position = 0;  ///< This operand is in the accumulator, unless the step is call_map.
  std::optional<Kind> kind{};

  bool reads_slot(int operand) const { return kind == Kind::call_map || operand != position; }
};

Choice choose(const Instruction& instruction, int accumulated) {
  const Activation::Kind activation = instruction.activation.kind;
  if (activation != Activation::none && activation != Activation::relu &&
      activation != Activation::relu6)
    return {0, Kind::call_map};
  if (instruction.function == Map::identity) return {};
  const OwnSteps* own = std::ranges::find(own_steps, instruction.function, &OwnSteps::function);
  if (own == std::end(own_steps)) return {0, Kind::call_map};
  for (int at = 0; at < 3; ++at) {
    if (own->kinds[at] && instruction.operands[at] == accumulated) return {at, own->kinds[at]};
  }
  return {0, own->kinds[0]};
}

class StripCompiler {
 public:
  StripCompiler(StripProgram& program, int inputs, std::span<const Instruction> instructions,
                std::span<const Output> outputs)
      : program_(program),
        inputs_(inputs),
        outputs_(outputs),
        slots_(inputs + instructions.size()),
        last_reader_(slots_.size(), -1) {
    std::vector<Choice> choices;
    for (int value = inputs; const Instruction& instruction : instructions) {
      const Choice choice = choices.emplace_back(choose(instruction, value - 1));
      for (int at = 0; at < arity_of(instruction.function); ++at) {
        const int operand = instruction.operands[at];
        if (choice.reads_slot(at) || operand != value - 1) last_reader_[operand] = value;
      }
      ++value;
    }
    for (int input = 0; input < inputs; ++input) {
      slots_[input] = input;
      put_out(input);
    }
    for (std::size_t at = 0; at < instructions.size(); ++at)
      compute(inputs + static_cast<int>(at), instructions[at], choices[at]);
  }

 private:
  void emit(Kind kind, int first = 0, int second = 0) {
    program_.steps.push_back({kind, {first, second}});
  }

  void load(int value) {
    if (std::exchange(accumulated_, value) != value) emit(Kind::load, slots_[value]);
  }

  /// Returns a temporary for a value. Its instruction may write over one of its own operands.
  int temporary_for(int value) {
    const int first = inputs_ + static_cast<int>(outputs_.size());
    const auto idle =
        std::ranges::find_if(busy_until_, [&](int reader) { return reader <= value; });
    const auto number = static_cast<int>(idle - busy_until_.begin());
    if (idle == busy_until_.end()) busy_until_.push_back(0);
    busy_until_[number] = last_reader_[value];
    program_.slot_count = std::max(program_.slot_count, first + number + 1);
    return slots_[value] = first + number;
  }

  void compute(int value, const Instruction& instruction, Choice choice) {
    const auto& operands = instruction.operands;
    bool has_slot = false;
    if (choice.kind == Kind::call_map) {
      program_.steps.push_back(
          {Kind::call_map,
           {slots_[operands[0]], slots_[operands[1]], slots_[operands[2]], temporary_for(value)},
           instruction.function,
           instruction.activation});
      has_slot = !instruction.rounding;
    } else {
      load(operands[choice.position]);
      const int first = operands[choice.position == 0 ? 1 : 0];
      const int second = operands[choice.position == 2 ? 1 : 2];
      if (choice.kind) emit(*choice.kind, slots_[first], slots_[second]);
      if (instruction.activation.kind == Activation::relu) emit(Kind::relu);
      if (instruction.activation.kind == Activation::relu6) emit(Kind::relu6);
    }
    if (instruction.rounding) {
      emit(instruction.rounding == DType::float16 ? Kind::round_to_float16
                                                  : Kind::round_to_bfloat16);
    }
    accumulated_ = value;
    has_slot |= put_out(value);
    if (!has_slot && last_reader_[value] >= 0) emit(Kind::store, temporary_for(value));
  }

  /// Returns whether an output's slot now holds the value.
  bool put_out(int value) {
    bool is_stored = false;
    for (int slot = inputs_ - 1; const Output& output : outputs_) {
      ++slot;
      if (output.value != value || output.kind == Output::variance) continue;
      load(value);
      if (output.kind == Output::sum) emit(Kind::add_to_sums, slot);
      if (output.kind == Output::mean) emit(Kind::add_to_moments, slot, slot + 1);
      if (output.kind != Output::elements) continue;
      emit(Kind::store, slot);
      slots_[value] = slot;
      is_stored = true;
    }
    return is_stored;
  }

  StripProgram& program_;
  int inputs_;
  std::span<const Output> outputs_;
  std::vector<int> slots_;
  std::vector<int> last_reader_;  ///< For each value, the last one that reads it from its slot.
  std::vector<int> busy_until_;   ///< The same for the value in each temporary.
  int accumulated_ = -1;
};

}  // namespace

StripProgram::StripProgram(int inputs, std::span<const Instruction> instructions,
                           std::span<const Output> outputs)
    : slot_count(inputs + static_cast<int>(outputs.size())) {
  const StripCompiler compiler(*this, inputs, instructions, outputs);
}

}  // namespace faltung::training
