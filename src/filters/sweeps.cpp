// Cuts a filter's output into boxes.
#include "filters/sweeps.hpp"

namespace faltung::filters {

Dims halos_of(const Filter& filter) {
  Dims halos(Integers(filter.starts.size()));
  for (const Pass& pass : filter.passes) {
    for (int axis = 0; axis < halos.size(); ++axis) halos[axis] += pass.weights.shape[axis] - 1;
  }
  return halos;
}

Box window_of(Box box, const Filter& filter, const Dims& halos) {
  for (int axis = 0; axis < halos.size(); ++axis)
    box[axis] = {box[axis].first + filter.starts[axis], box[axis].size + halos[axis]};
  return box;
}

Tiling::Tiling(const Dims& shape, const Dims& halos, const Dims& wastes, Index most_elements,
               Index least_count)
    : sizes(shape) {
  while (true) {
    double elements = 1;
    int best = -1;
    count = 1;
    for (int axis = 0; axis < shape.size(); ++axis) {
      blocks[axis] = Blocks(shape[axis], sizes[axis]);
      count *= blocks[axis].count;
      elements *= real(sizes[axis] + halos[axis]);
      if (sizes[axis] >= 2 * std::max<Index>(wastes[axis], 1) &&
          (best < 0 || wastes[axis] * sizes[best] < wastes[best] * sizes[axis]))
        best = axis;
    }
    if (best < 0 || (elements <= real(most_elements) && count >= least_count)) return;
    sizes[best] = ceil_div(sizes[best], 2);
  }
}

Dims Tiling::padded(const Dims& halos) const {
  Dims all = sizes;
  for (int axis = 0; axis < all.size(); ++axis) all[axis] += halos[axis];
  return all;
}

Box Tiling::box(Index number, const Dims& from_innermost) const {
  Box found{};
  for (const Index axis : from_innermost) found[axis] = blocks[axis].take(number);
  return found;
}

}  // namespace faltung::filters
