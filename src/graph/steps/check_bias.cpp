// Emits and runs the check of an integer bias whose values only a run knows.
#include <cstring>

#include "api/integers.hpp"
#include "graph/steps/emit.hpp"
#include "graph/steps/run_step.hpp"

namespace faltung::graph {

Slot checked_bias(Emitter& emitter, const Slot& bias, double largest_sum) {
  const Slot to = emitter.temporary(bias.type, bias.shape);
  if (!emitter.skips(to)) {
    const Slot dense = arranged(emitter, bias, bias.type, plain_order(bias.rank()));
    emitter.emit({to.place, {dense.place}, CheckBiasStep{to.count(), largest_sum}});
  }
  return to;
}

void run(const CheckBiasStep& step, const StepCall& call) {
  try {
    check_sums(step.largest_sum, View(call.inputs[0], DType::int32, {step.count}, {1}));
  } catch (const ValueError& error) {
    throw BadElement(error.what());
  }
  std::memcpy(call.output, call.inputs[0], step.count * sizeof(std::int32_t));
}

}  // namespace faltung::graph
