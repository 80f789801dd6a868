// The action of a convolution or product, which the planner carries out as for any other call.
#pragma once

#include "api/execute.hpp"
#include "api/settings.hpp"
#include "graph/operators/operator.hpp"

namespace faltung::graph {

/// A larger packed form would dwarf the network. Each run transforms such weights anew.
inline constexpr std::size_t most_packed_bytes = std::size_t{256} << 20;

/// As plans read it: contiguous. No place if there is none.
inline Slot bias_of(Call& call) {
  if (!call.has(bias_operand)) return {};
  const Slot& bias = call[bias_operand];
  return arranged(call.emitter, bias, bias.type, plain_order(bias.rank()));
}

/// `describe(prepared)` gives the canonical problem.
template <class Describe>
void emit_planned(Call& call, const Slot& to, const Slot& input, const Slot& weight, Place bias,
                  Place residual, const Describe& describe) {
  if (call.emitter.skips(to)) return;
  std::shared_ptr<Prepared> layer = call.node.layer;
  // Only the transforms enlarge weights, and the FFT has few.
  if (layer && count_bytes(weight.type, weight.shape) > most_packed_bytes / 16) {
    const Request request = {.resources = current_settings().request.resources};
    if (decide(describe(true), request).summary().packing.bytes > most_packed_bytes) layer.reset();
  }
  const auto problem = describe(layer != nullptr);
  call.emitter.problem = problem;
  const std::array places = {input.place, weight.place, to.place};
  call.emitter.emit({input.place, weight.place, bias, residual, to.place}, [=](const Frame& frame) {
    execute(problem,
            {.input = frame.at(places[0]),
             .weight = frame.at(places[1]),
             .bias = frame.at(bias),
             .residual = frame.at(residual),
             .output = frame.at(places[2])},
            layer.get());
  });
}

}  // namespace faltung::graph
