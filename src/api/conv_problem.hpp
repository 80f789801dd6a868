// Checks a convolution's arguments, and turns them into a problem.
#pragma once

#include "core/problem.hpp"
#include "faltung/conv.hpp"

namespace faltung {

/// The checks that need no input. Throws ValueError or TypeError.
void check_layer(const View& weight, const ConvParams& params);

class ConvDescription {
 public:
  /// Throws ValueError or TypeError.
  ConvDescription(const View& input, const View& weight, const ConvParams& params,
                  const ConvArrays& arrays, bool prepared);

  ConvProblem problem(const Dims& result_strides) const;

  Dims shape;
  Dims strides;

 private:
  ImageStrides image_strides(const Dims& given) const;
  void check_channels(const View& input, const View& weight) const;
  Dims result_shape(const Windows& windows) const;

  int rank_;
  bool batched_;
  ConvProblem p_;
};

}  // namespace faltung
