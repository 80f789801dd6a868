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

  /// Throws ValueError if it is past the limits of a call.
  ConvProblem problem(const Dims& result_strides) const;

  /// The same, before it is made canonical.
  ConvProblem as_given(const Dims& result_strides) const;

  /// For a weight that is the result, and whose place is found later.
  void set_weight_strides(const Dims& given);

  ImageStrides image_strides(const Dims& given) const;

  /// Those of a new image of these sizes: channels-last if `model` is.
  Dims strides_like(const View& model, const Dims& sizes) const;

  Index outputs() const { return p_.groups * p_.out_channels; }

  Dims shape;
  Dims strides;

 private:
  void check_channels(const View& input, const View& weight) const;
  Dims result_shape(const Windows& windows) const;

  int rank_;
  bool batched_;
  ConvProblem p_;
};

}  // namespace faltung
