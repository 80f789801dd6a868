// Checks a fused loop, and runs it.
#include "training/loop.hpp"

#include "core/text.hpp"
#include "training/tiles.hpp"

namespace faltung::training {
namespace {

StripProgram compile_checked(int inputs, std::span<const Instruction> instructions,
                             std::span<const Output> outputs) {
  if (inputs < 1 || outputs.empty() || inputs + std::ssize(outputs) > most_operands ||
      std::ssize(instructions) > most_instructions) {
    fail("a loop needs an input and an output, and may have ", most_operands, " operands and ",
         most_instructions, " instructions");
  }
  int values = inputs;
  const auto check_value = [&](int value) {
    if (value < 0 || value >= values) fail("a loop reads its value ", value, " before it has one");
  };
  for (const Instruction& instruction : instructions) {
    if (instruction.function >= Map::modulo) fail("a loop cannot compute with integers");
    std::ranges::for_each(instruction.operands, check_value);
    ++values;
  }
  bool awaits_variance = false;
  for (const Output& output : outputs) {
    check_value(output.value);
    if (std::exchange(awaits_variance, output.kind == Output::mean) !=
        (output.kind == Output::variance)) {
      fail("a loop gives a mean and then its variance, or neither");
    }
  }
  if (awaits_variance) fail("a loop's last mean lacks its variance");
  return {inputs, instructions, outputs};
}

}  // namespace

Loop::Loop(DType type, const graph::Order& order, int inputs,
           std::span<const Instruction> instructions, std::span<const Output> outputs)
    : type_(type),
      order_(order),
      inputs_(inputs),
      outputs_(outputs.begin(), outputs.end()),
      program_(compile_checked(inputs, instructions, outputs)) {
  if (type != DType::float32 && type != DType::float64)
    fail("a loop computes in float32 or float64, and not in ", name_of(type));
  if (!std::ranges::is_permutation(order, graph::plain_order(order.size())))
    fail("a loop's order is ", order, "; it must name each axis once");
}

void Loop::check(const Arrays& arrays) const {
  if (arrays.shape.size() != order_.size() || std::ssize(arrays.inputs) != inputs_ ||
      arrays.outputs.size() != outputs_.size() ||
      std::ranges::any_of(arrays.shape, [](Index size) { return size < 1; })) {
    fail("a loop cannot run on these arrays of the shape ", arrays.shape);
  }
  for (const auto* operands : {&arrays.inputs, &arrays.outputs}) {
    for (const Operand& operand : *operands) {
      const bool is_half = operand.type == DType::float16 || operand.type == DType::bfloat16;
      if (operand.type != DType::boolean && (is_half ? DType::float32 : operand.type) != type_)
        fail<TypeError>("a loop in ", name_of(type_), " cannot take ", name_of(operand.type));
    }
  }
  for (std::size_t at = 0; at < outputs_.size(); ++at) {
    if (outputs_[at].kind != Output::elements && arrays.outputs[at].type != type_)
      fail<TypeError>("a loop in ", name_of(type_), " gives its sums in that type alone");
  }
}

void Loop::run(const Arrays& arrays) const {
  check(arrays);
  Sweep sweep(*this, arrays);
  const Grid grid = sweep.cut();
  graph::with_real(type_, [&]<class T>(T) {
    sweep.call.step.for_each_task(sweep.division(grid), [&](Index task, const Worker& worker) {
      const Box box = grid.box(task);
      run_tiles(sweep, box, reinterpret_cast<T*>(worker.scratch), sweep.slab_of(grid, box));
    });
    sweep.finish<T>();
  });
}

}  // namespace faltung::training
