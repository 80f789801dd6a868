// Emits the step of a convolution or a product.
#pragma once

#include "api/execute.hpp"
#include "api/settings.hpp"
#include "graph/operators/operator.hpp"

namespace faltung::graph {

/// A layer keeps no packed form above this size, which would dwarf the network. Each run transforms
/// such weights anew.
inline constexpr std::size_t most_packed_bytes = std::size_t{256} << 20;

/// Returns the bias or the scale as plans read it, which is contiguous. It has no place if the node
/// lacks it.
inline Slot per_channel_operand(Call& call, int operand) {
  if (!call.has(operand)) return {};
  const Slot& values = call[operand];
  return arranged(call.emitter, values, values.type, plain_order(values.rank()));
}

/// `inputs` are those of a PlannedStep, and `describe(prepared)` gives the canonical problem.
template <class Describe>
void emit_planned(Call& call, const Slot& to, const StepInputs& inputs, const Describe& describe) {
  if (call.emitter.skips(to)) return;
  bool packs = call.node.layer != nullptr;
  // Only the transforms enlarge weights, and the FFT has few. So a weight that fits even at this
  // growth need not wait for the planner here.
  constexpr std::size_t most_packing_growth = 16;
  if (packs && count_bytes(call[1].type, call[1].shape) > most_packed_bytes / most_packing_growth) {
    const Request request = {.resources = current_settings().request.resources};
    packs = decide(describe(true), request).summary().packing.bytes <= most_packed_bytes;
  }
  const auto problem = describe(packs);
  using Problem = std::remove_const_t<decltype(problem)>;
  const IntegerResult* const integers = call.node.fused.integers.get();
  call.emitter.emit(
      {to.place, inputs,
       PlannedStep<Problem>{problem, call.node.layer,
                            integers != nullptr ? integers->numbers : no_quantization}});
}

}  // namespace faltung::graph
