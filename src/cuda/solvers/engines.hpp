// Picks one of a vendor's engines by accuracy and workspace. An engine is one kernel configuration
// of cuDNN or cuBLASLt. The vendors rank their engines but give no times, so an engine's place in
// the ranking stands for its speed.
#pragma once

#include <string>
#include <variant>

#include "cuda/solvers/offers.hpp"
#include "cuda/vendor.hpp"

namespace faltung::cuda {

/// What a solver asks of an engine, and what the solver's own kernels add to its cost.
struct EngineRequest {
  const Resources& resources;
  WantedEngine pick;
  /// The solver keeps so many bytes of the workspace for copies of the operands.
  std::size_t staged_bytes = 0;
  /// A Winograd or FFT engine is allowed only if the solver can repair the NaNs that it spreads.
  bool may_transform = false;

  // A bid costs engine_cost times the slowdown of the engine's place, plus own_cost for our kernels
  // that run before and after the engine.
  double engine_cost = 0;
  double own_cost = 0;
  double repair_cost = 0;  ///< This is added for a Winograd or FFT engine.
  double to_beat = any_cost;
};

struct PickedEngine {
  double cost = 0;
  std::size_t workspace_bytes = 0;  ///< This includes the copies of the operands.
  bool transforms = false;
  std::string description;  ///< It mentions any faster engines that exceed the workspace limit.
  Launcher launch;
};

/// The result of pick_engine(). It is empty if no engine could cost less than `to_beat`.
using PickResult = std::variant<std::monostate, PickedEngine, Refusal>;

/// Listing and building engines is slow, so these ask the vendor for as little as possible.
PickResult pick_engine(const DenseConv& conv, const EngineRequest& request);
PickResult pick_engine(const Gemm& gemm, const EngineRequest& request);

/// Turns the result of pick_engine() into an offer, whose plan is EnginePlan(staging, engine).
template <class EnginePlan, class Staging>
Offer offer_with(const Staging& staging, PickResult picking) {
  if (Refusal* refusal = std::get_if<Refusal>(&picking)) return std::move(*refusal);
  const PickedEngine* engine = std::get_if<PickedEngine>(&picking);
  if (engine == nullptr) return Bid{};
  return Bid{engine->cost, engine->workspace_bytes,
             [staging, engine = *engine] { return std::make_shared<EnginePlan>(staging, engine); }};
}

}  // namespace faltung::cuda
