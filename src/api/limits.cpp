// Checks the size of a problem in floating point, where no product of sizes can overflow.
#include "api/limits.hpp"

#include <algorithm>
#include <cmath>

#include "core/text.hpp"
#include "solvers/blocks.hpp"

namespace faltung {
namespace {

/// The limits on elements and on work are 2 to these powers. The first leaves a factor of 2^15 for
/// the elements' bytes, their rounding up to whole tiles and their transforms; no address space
/// holds more.
constexpr int element_bits = 48;
constexpr int work_bits = 56;

void check_count(double count, int bits, std::string_view subject, std::string_view unit) {
  if (count <= real(Index{1} << bits)) return;
  fail("the call is too large: ", subject, ' ', std::setprecision(3), count, ' ', unit,
       ", and the limit is 2^", bits);
}

/// An empty operand counts as if it were not, since its other sizes are still multiplied.
double at_least_one(Index size) { return real(std::max<Index>(size, 1)); }

void check_work(double multiply_adds) {
  check_count(multiply_adds, work_bits, "it takes", "multiply-adds");
}

}  // namespace

void check_limits(const ConvProblem& p) {
  const bool transposed = p.pass == Pass::input_gradient;
  const ImageStrides& strides = transposed ? p.output : p.input;
  const double images = at_least_one(p.batch) * real(p.groups);
  const double channels = at_least_one(p.in_channels) * at_least_one(p.out_channels);
  double weights = real(p.groups) * channels;
  double pixels = 1;
  double padded = 1;
  double farthest = 0;
  for (int axis = 0; axis < spatial_axes; ++axis) {
    const Window& w = p.axes[axis];
    const Index windows = transposed ? w.input : w.output;
    const Index under = transposed ? w.output : w.input;
    const double length = real(std::max({under + w.pad, w.reach(windows), w.stride, w.dilation}));
    weights *= real(w.kernel);
    pixels *= real(windows);
    padded *= length;
    farthest += length * std::abs(real(strides.spatial[axis]));
  }
  check_count(images * at_least_one(std::max(p.in_channels, p.out_channels)) * padded, element_bits,
              "with their padding, strides and dilation, its images cover", "elements");
  check_count(farthest, work_bits, "its windows reach across", "elements of memory");
  check_count(weights, element_bits, "its weight has", "elements");
  check_work(at_least_one(p.batch) * pixels * weights);
}

void check_limits(const MatmulProblem& p) {
  double products = 1;
  for (int axis = 0; axis < p.batch_rank; ++axis) products *= at_least_one(p.batch[axis].size);
  const double m = at_least_one(p.m);
  const double k = at_least_one(p.k);
  const double n = at_least_one(p.n);
  check_count(products * std::max({m * k, k * n, m * n}), element_bits,
              "over the whole batch, one of its matrices has", "elements");
  check_work(products * m * k * n);
}

}  // namespace faltung
