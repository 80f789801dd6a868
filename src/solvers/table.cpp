// The tables of the CPU's solvers. The likely winners come first, since their bids spare the later
// ones their search.
#include "solvers/table.hpp"

#include <array>

#include "solvers/adapters.hpp"

/// Declares the function that a solver's file defines, and gives a pointer that calls it.
#define FALTUNG_OFFER(function)                           \
  [](const Problem& problem, const BidRequest& request) { \
    Offer function(const Problem&, const BidRequest&);    \
    return function(problem, request);                    \
  }

namespace faltung {

std::span<const Solver<ConvProblem>> cpu_conv_solvers() {
  using Problem = ConvProblem;
  static constexpr auto solvers = std::to_array<Solver<Problem>>({
      {"pointwise", FALTUNG_OFFER(offer_pointwise), forward_only},
      {"depthwise", FALTUNG_OFFER(offer_depthwise), forward_only},
      {"depthwise-planes", FALTUNG_OFFER(offer_depthwise_planes), cannot_scale | cannot_blend},
      {"direct-channels", FALTUNG_OFFER(offer_direct_channels),
       forward_only | uses_micro_kernel | may_pool_apart},
      {"winograd", FALTUNG_OFFER(offer_winograd),
       forward_only | uses_micro_kernel | cannot_blend | may_pool_apart},
      {"direct-bf16", FALTUNG_OFFER(offer_bf16), forward_only},
      {"direct-paired", FALTUNG_OFFER(offer_direct_paired), forward_only},
      {"fft", FALTUNG_OFFER(offer_fft), forward_only | cannot_blend},
      {"direct-pixels", FALTUNG_OFFER(offer_direct_pixels), forward_only | uses_micro_kernel},
      {"direct-groups", FALTUNG_OFFER(offer_direct_groups), forward_only | uses_micro_kernel},
      {"transposed-shuffle", FALTUNG_OFFER(offer_shuffle), cannot_blend},
      {"transposed-phases", FALTUNG_OFFER(offer_phases)},
      {"shift-add", FALTUNG_OFFER(offer_shift_add)},
      {"trimmed", FALTUNG_OFFER(offer_trimmed), forward_only},
      {"tapwise", FALTUNG_OFFER(offer_tapwise), forward_only | cannot_scale | cannot_blend},
      {"reference", FALTUNG_OFFER(offer_reference)},
  });
  return solvers;
}

std::span<const Solver<ConvProblem>> cpu_weight_gradient_solvers() {
  using Problem = ConvProblem;
  static constexpr auto solvers = std::to_array<Solver<Problem>>({
      {"pointwise", FALTUNG_OFFER(offer_gradient_pointwise)},
      {"depthwise", FALTUNG_OFFER(offer_gradient_depthwise)},
      {"depthwise-planes", FALTUNG_OFFER(offer_gradient_planes)},
      {"direct-channels", FALTUNG_OFFER(offer_gradient_channels), uses_micro_kernel},
      {"winograd", FALTUNG_OFFER(offer_gradient_winograd), uses_micro_kernel},
      {"direct-groups", FALTUNG_OFFER(offer_gradient_groups), uses_micro_kernel},
      {"direct-pixels", FALTUNG_OFFER(offer_gradient_pixels)},
      {"phases", FALTUNG_OFFER(offer_gradient_phases)},
      {"swapped", FALTUNG_OFFER(offer_gradient_swapped)},
      {"reference", FALTUNG_OFFER(offer_gradient_reference)},
  });
  return solvers;
}

std::span<const Solver<MatmulProblem>> cpu_matmul_solvers() {
  using Problem = MatmulProblem;
  static constexpr auto solvers = std::to_array<Solver<Problem>>({
      {"gemm", FALTUNG_OFFER(offer_gemm), uses_micro_kernel},
      {"gemm-bf16", FALTUNG_OFFER(offer_bf16)},
      {"gemm-paired", FALTUNG_OFFER(offer_gemm_paired)},
      {"gemm-packed", FALTUNG_OFFER(offer_gemm_packed)},
      {"dot", FALTUNG_OFFER(offer_dot)},
      {"batch-lanes", FALTUNG_OFFER(offer_batch_lanes), uses_micro_kernel},
      {"split-k", FALTUNG_OFFER(offer_split_k)},
      {"strassen", FALTUNG_OFFER(offer_strassen), cannot_scale | cannot_blend},
      {"reference-product", FALTUNG_OFFER(offer_reference_product)},
  });
  return solvers;
}

std::span<const Solver<ConvProblem>> cpu_integer_conv_solvers() {
  using Problem = ConvProblem;
  static constexpr auto solvers = std::to_array<Solver<Problem>>({
      {"direct-int8", FALTUNG_OFFER(offer_int8), forward_only},
      {"direct-int16", FALTUNG_OFFER(offer_int16), forward_only},
      {"depthwise", FALTUNG_OFFER(offer_integer_depthwise), forward_only},
      {"winograd", FALTUNG_OFFER(offer_integer_winograd), forward_only},
      {"via-floats", FALTUNG_OFFER(offer_via_floats), forward_only},
      {"transposed-phases", FALTUNG_OFFER(offer_phases)},
      {"trimmed", FALTUNG_OFFER(offer_trimmed), forward_only},
      {"reference", FALTUNG_OFFER(offer_reference)},
  });
  return solvers;
}

std::span<const Solver<MatmulProblem>> cpu_integer_matmul_solvers() {
  using Problem = MatmulProblem;
  static constexpr auto solvers = std::to_array<Solver<Problem>>({
      {"gemm-int8", FALTUNG_OFFER(offer_int8)},
      {"gemm-int16", FALTUNG_OFFER(offer_int16)},
      {"reference-product", FALTUNG_OFFER(offer_reference_product)},
  });
  return solvers;
}

}  // namespace faltung
