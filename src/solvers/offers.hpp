// What each solver offers. table.cpp gives them their names.
#pragma once

#include <memory>

#include "core/solver.hpp"

namespace faltung {

Offer offer_direct_channels(const ConvProblem&, const Resources&, const PartPlanner&);
Offer offer_direct_pixels(const ConvProblem&, const Resources&, const PartPlanner&);
Offer offer_direct_groups(const ConvProblem&, const Resources&, const PartPlanner&);
Offer offer_depthwise(const ConvProblem&, const Resources&, const PartPlanner&);
Offer offer_winograd(const ConvProblem&, const Resources&, const PartPlanner&);
Offer offer_fft(const ConvProblem&, const Resources&, const PartPlanner&);
Offer offer_shuffle(const ConvProblem&, const Resources&, const PartPlanner&);
Offer offer_pointwise(const ConvProblem&, const Resources&, const PartPlanner&);
Offer offer_phases(const ConvProblem&, const Resources&, const PartPlanner&);
Offer offer_shift_add(const ConvProblem&, const Resources&, const PartPlanner&);
Offer offer_trimmed(const ConvProblem&, const Resources&, const PartPlanner&);
Offer offer_reference(const ConvProblem&, const Resources&, const PartPlanner&);

Offer offer_gemm(const MatmulProblem&, const Resources&, const PartPlanner&);
Offer offer_dot(const MatmulProblem&, const Resources&, const PartPlanner&);
Offer offer_split_k(const MatmulProblem&, const Resources&, const PartPlanner&);
Offer offer_strassen(const MatmulProblem&, const Resources&, const PartPlanner&);
Offer offer_reference_product(const MatmulProblem&, const Resources&, const PartPlanner&);

/// A TypedPlan for the working type.
template <template <class> class TypedPlan, class... Args>
PlanPtr make_plan(DType dtype, const Args&... args) {
  if (working_type(dtype) == DType::float32) return std::make_shared<TypedPlan<float>>(args...);
  return std::make_shared<TypedPlan<double>>(args...);
}

}  // namespace faltung
