// Views a layer's weight as one filter for each output, and tells by which gains those may be
// scaled.
#pragma once

#include <limits>

#include "graph/network.hpp"

namespace faltung::graph {

class Filters {
 public:
  /// The layer is a Conv, ConvTranspose or Linear with so many outputs, and its weight is float32
  /// or float64.
  Filters(const Node& layer, const Tensor& weight, Index outputs);

  /// Returns whether the filter times `gain` does what the filter and then a multiplication do: its
  /// sum underflows and is exact for the same inputs, and never overflows sooner.
  bool may_scale(Index output, double gain);

  /// Returns the weight with each filter multiplied by its gain.
  Tensor scaled(const std::vector<double>& gains) const;

 private:
  /// The sum and the least of the magnitudes of one filter's weights.
  struct Sizes {
    double sum = 0;
    double least = std::numeric_limits<double>::infinity();  ///< Zeros do not count.
  };

  template <class T>
  void measure();

  Dims shape_;
  Tensor grouped_;  ///< Its axes are the groups, their inputs, their outputs, and the rest.
  std::vector<Sizes> sizes_;  ///< It is empty until a gain is asked about.
  bool holds_integers_ = true;
};

}  // namespace faltung::graph
