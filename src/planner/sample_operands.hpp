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
  /// The range of bytes that an array covers, relative to its first element. It is empty for an
  /// absent array.
  struct Span {
    double low = 0;
    double high = 0;
    DType type = DType::float32;
  };

  struct Shape {
    Span input, weight, bias, residual, output;

    double bytes() const;
  };

  static Shape shape_of(const ConvProblem& problem);
  static Shape shape_of(const MatmulProblem& problem);

  /// Allocates and fills the arrays: on `gpu`, which must be the selected one, or on the CPU if
  /// that is null. It stops filling once `cancellation`, which may be null, is requested. Throws
  /// std::bad_alloc.
  SampleOperands(const Shape& shape, Cancellation* cancellation, const Gpu* gpu = nullptr);

  /// Returns the arrays. The caller has to add any packed weights.
  const Operands& operands() const { return operands_; }

 private:
  std::shared_ptr<void> memory_;
  Operands operands_;
};

}  // namespace faltung
