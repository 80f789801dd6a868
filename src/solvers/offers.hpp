// What the file of a solver needs to make its offer: a way to build its plan later, and the offers
// of the solvers on which others build.
#pragma once

#include <memory>
#include <stdexcept>

#include "core/solver.hpp"

namespace faltung {

// Other solvers call these. The remaining offers are declared by their lines in table.cpp.
Offer offer_pointwise(const ConvProblem&, const BidRequest&);
Offer offer_reference(const ConvProblem&, const BidRequest&);
Offer offer_gradient_channels(const ConvProblem&, const BidRequest&);
Offer offer_gradient_reference(const ConvProblem&, const BidRequest&);

/// Returns a function that builds a TypedPlan<T> from copies of the arguments, where T is the type
/// of the problem's sums.
template <template <class> class TypedPlan, class Problem, class... Args>
std::function<PlanPtr()> builder(const Problem& problem, const Args&... args) {
  return [=] {
    return with_float_type(problem.types.sums, [&]<class T>(T) -> PlanPtr {
      if constexpr (std::is_floating_point_v<T>)
        return std::make_shared<TypedPlan<T>>(problem, args...);
      throw std::logic_error("no plan sums in 16 bits");
    });
  };
}

}  // namespace faltung
