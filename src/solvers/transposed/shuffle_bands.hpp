// The ordinary convolution to which transposed-shuffle reduces its problem, and the bands in which
// the result of that is formed. A band is some images, or some rows of one.
#pragma once

#include "solvers/image.hpp"
#include "solvers/machine.hpp"

namespace faltung {

/// Along each axis, phase f at position q of the ordinary convolution's result is the transposed
/// convolution's output q * stride + f - pad.
class ShuffleBands {
 public:
  /// A group of the ordinary convolution has `outs` output channels: one for each phase of each
  /// true channel. That for channel c and phases f has the number c * out_step plus the
  /// sum of f[axis] * phase_steps[axis].
  Index outs;
  Index out_step;
  Extent phase_steps;

  int cut_axis = 1;           ///< An image is cut into bands along this axis of pixels.
  PerPixelAxis<Blocks> axes;  ///< They divide the images and the positions among the bands.
  PixelStrides strides;       ///< A band has these strides in the workspace.
  Index size;                 ///< A band has so many elements.

  // The parts of the workspace, in this order, have so many bytes.
  std::size_t bias_bytes;    ///< The scale, if there is one, lies here too.
  std::size_t weight_bytes;  ///< Prepared weights lie in the layer instead.
  std::size_t band_bytes;

  ShuffleBands(const ConvProblem& problem, const Machine& machine);

  Index count() const { return axes[0].count * axes[cut_axis].count; }

  /// Returns the size of what all bands read: the bias, the scale and the arranged weights.
  std::size_t shared_bytes() const { return bias_bytes + (p_.prepared ? 0 : weight_bytes); }

  /// Returns the positions of a band. `band` is its number along the cut axis.
  Box box_of(Range images, Index band) const;

  /// Returns the inputs that a band reads along the cut axis.
  Range inputs_of(Index band) const;

  /// Returns the ordinary convolution that forms a band of so many images. Its weights are ordered
  /// by group, input channel, tap and output channel.
  ConvProblem rewrite(Index images, Index band) const;

  /// Returns the cycles of the whole problem, if the convolution of a whole band takes
  /// `band_cycles`.
  double cycles(double band_cycles, const Machine& machine) const;

 private:
  ConvProblem p_;
  bool planar_;  ///< A band is channels-first.
};

}  // namespace faltung
