// Cuts a long kernel into partitions, and transforms them.
#include "streams/partitions.hpp"

#include "graph/constants.hpp"

namespace faltung::streams {

Partitions::Level::Level(const KernelSet& kernels, Index its_size, Index its_count)
    : size(its_size),
      count(its_count),
      kernels_(&kernels.kernels.f64),
      fourier_(*kernels_, size),
      twist_(DType::float64, {2 * size}) {
  const Split<double> twist = parts_of(twist_.values<double>().data());
  for (Index at = 0; at < size; ++at) {
    twist.re[at] = std::cos(std::numbers::pi * real(at) / real(2 * size));
    twist.im[at] = std::sin(std::numbers::pi * real(at) / real(2 * size));
  }
}

void Partitions::Level::forward(const double* low, const double* high, double* tile,
                                double* spectrum) const {
  kernels_->transforms.multiply_complex({low, high},
                                        parts_of<const double>(twist_.values<double>().data()),
                                        parts_of(tile), size, false);
  fourier_.forward(parts_of(tile), parts_of(spectrum));
}

void Partitions::Level::backward(double* spectrum, double* tile, double* high) const {
  fourier_.backward(parts_of(spectrum), parts_of(tile));
  // To exchange the parts before and after a product conjugates the other factor.
  kernels_->transforms.multiply_complex({tile + size, tile},
                                        parts_of<const double>(twist_.values<double>().data()),
                                        {high, spectrum}, size, false);
}

void Partitions::Level::add_product(const double* a, const double* b, double* to) const {
  kernels_->transforms.multiply_complex(parts_of(a), parts_of(b), parts_of(to), size, true);
}

Partitions::Partitions(const Filtering& filtering, const KernelSet& kernels)
    : taps(filtering.taps), weights(graph::as_tensor(filtering.layer->weight()).reals()) {
  filters = std::ssize(weights) / taps;
  for (const double weight : weights) {
    are_finite = are_finite && std::isfinite(weight);
    are_integers = are_integers && weight == std::floor(weight);
  }
  if (!are_finite) return;
  for (Index filter = 0; filter < filters; ++filter) {
    const std::span own(weights.data() + filter * taps, taps);
    std::ranges::reverse(own);
    std::vector<filters::Tap<double>> head;
    for (Index at = 0; at < head_taps; ++at) head.push_back({at, own[head_taps - 1 - at]});
    heads.push_back(filters::TapColumns<double>::of_line(head, kernels.operators->signals->f64));
    for (Index at = 0; at < taps; at += first_size) {
      const auto run = own.subspan(at, std::min(first_size, taps - at));
      gaps.push_back(std::ranges::count(run, 0) == std::ssize(run));
    }
  }

  // A larger size saves products, but its transform is one piece of work that a single chunk has to
  // bear. So the next level begins only where this one would be several times too long.
  constexpr Index growth = 8;
  constexpr Index most_partitions = 96;
  for (Index size = first_size; true; size *= growth) {
    const Index all = ceil_div(taps, size) - 2;
    Level& level =
        levels.emplace_back(kernels, size, all <= most_partitions ? all : 2 * growth - 2);
    level.spectra = Array(DType::float64, {filters * level.count * 2 * size});
    std::vector<double> padded(2 * size);
    std::vector<double> tile(2 * size);
    for (Index number = 0; number < filters * level.count; ++number) {
      const Index first = (2 + number % level.count) * size;
      double energy = 0;
      for (Index at = 0; at < size; ++at) {
        const double weight =
            first + at < taps ? weights[number / level.count * taps + first + at] : 0;
        padded[at] = weight / real(size);
        energy += energy_of(weight);
      }
      level.norms.push_back(std::sqrt(energy));
      level.forward(padded.data(), padded.data() + size, tile.data(),
                    &level.spectra.values<double>()[number * 2 * size]);
    }
    if (level.count == all) return;
  }
}

}  // namespace faltung::streams
