// Arrays of noise with a problem's sizes and strides, on which plans can be timed.
#pragma once

#include <array>
#include <memory>

#include "core/plan.hpp"
#include "core/problem.hpp"
#include "faltung/gpu.hpp"

namespace faltung {

class SampleOperands {
 public:
  /// The bytes under an array, relative to its first element. An absent one has none.
  struct Span {
    double low = 0;
    double high = 0;
  };

  struct Shape {
    Span input, weight, bias, residual, output;

    double bytes() const;
  };

  static Shape shape_of(const ConvProblem& problem);
  static Shape shape_of(const MatmulProblem& problem);

  /// Leaves the arrays unfinished once `cancellation`, which may be null, is requested. Throws
  /// std::bad_alloc. They are on `gpu`, which is selected, unless that is null.
  SampleOperands(const Shape& shape, Cancellation* cancellation, const Gpu* gpu = nullptr);

  /// Without packed weights.
  const Operands& operands() const { return operands_; }

 private:
  std::shared_ptr<void> memory_;
  Operands operands_;
};

}  // namespace faltung
