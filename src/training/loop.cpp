// Checks a fused loop, gives its instructions their registers, and runs it.
#include "training/loop.hpp"

#include "core/text.hpp"
#include "training/tiles.hpp"

namespace faltung::training {

Loop::Loop(DType type, const graph::Order& order, int inputs, std::vector<Instruction> instructions,
           std::vector<Output> outputs)
    : type_(type),
      order_(order),
      inputs_(inputs),
      instructions_(std::move(instructions)),
      outputs_(std::move(outputs)) {
  if (type != DType::float32 && type != DType::float64)
    fail("a loop computes in float32 or float64, and not in ", name_of(type));
  if (!std::ranges::is_permutation(order, graph::plain_order(order.size())))
    fail("a loop's order is ", order, "; it must name each axis once");
  if (inputs < 1 || inputs + std::ssize(outputs_) > most_operands ||
      std::ssize(instructions_) > most_instructions) {
    fail("a loop needs an input, and may have ", most_operands, " operands and ", most_instructions,
         " instructions");
  }
  int values = inputs;
  const auto check_value = [&](int value) {
    if (value < 0 || value >= values) fail("a loop reads its value ", value, " before it has one");
  };
  for (const Instruction& instruction : instructions_) {
    if (instruction.function >= Map::modulo) fail("a loop cannot compute with integers");
    std::ranges::for_each(instruction.operands, check_value);
    ++values;
  }
  bool awaits_variance = false;
  for (const Output& output : outputs_) {
    check_value(output.value);
    if (std::exchange(awaits_variance, output.kind == Output::mean) !=
        (output.kind == Output::variance)) {
      fail("a loop gives a mean and then its variance, or neither");
    }
  }
  if (awaits_variance) fail("a loop's last mean lacks its variance");
  assign_registers();
}

void Loop::assign_registers() {
  const int count = static_cast<int>(instructions_.size());
  std::vector<int> last_reader(inputs_ + count, 0);
  for (int at = 0; at < count; ++at) {
    for (const int value : instructions_[at].operands) last_reader[value] = at;
  }
  // An instruction may write over one of its own operands.
  std::vector<int> busy_until;
  for (int at = 0; at < count; ++at) {
    const auto idle = std::ranges::find_if(busy_until, [&](int reader) { return reader <= at; });
    registers_.push_back(static_cast<int>(idle - busy_until.begin()));
    if (idle == busy_until.end()) busy_until.push_back(0);
    busy_until[registers_.back()] = last_reader[inputs_ + at];
  }
  register_count_ = static_cast<int>(busy_until.size());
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
