// A long kernel, cut into partitions that grow with their age, after Gardner:
//
//     | head | 256 | 256 | ... | 2048 | 2048 | ... | 16384 | ...
//     0      512               4096                32768
//
// The head is summed directly, so nothing is delayed. A *level* of partitions with the size B
// starts at tap 2B. So a block of B inputs is complete a whole block before any output needs it,
// and the level's work can be spread evenly over that time.
//
// A real sequence of 2B numbers is transformed as B complex ones, its second half being the
// imaginary parts, after a twist by exp(i pi n / 2B). The product of two such spectra is their
// negacyclic convolution, whose second half is that of the linear one. All is in float64.
#pragma once

#include "filters/taps.hpp"
#include "solvers/transform/fourier_tile.hpp"
#include "streams/processor.hpp"

namespace faltung::streams {

struct Partitions {
  static constexpr Index first_size = 256;
  static constexpr Index head_taps = 2 * first_size;

  class Level {
   public:
    Level(const KernelSet& kernels, Index its_size, Index its_count);

    /// Writes the spectrum of two halves. `tile` is scratch. Each of the two has 2B numbers.
    void forward(const double* low, const double* high, double* tile, double* spectrum) const;

    /// Writes the second half of B times the sequence. It destroys the spectrum.
    void backward(double* spectrum, double* tile, double* high) const;

    /// Computes to += a * b.
    void add_product(const double* a, const double* b, double* to) const;

    Index size;
    Index count;
    Array spectra;              ///< They run by filter, and then by partition.
    std::vector<double> norms;  ///< So do the norms of their taps.

   private:
    template <class T>
    Split<T> parts_of(T* numbers) const {
      return {numbers, numbers + size};
    }

    const Kernels<double>* kernels_;
    FourierTile<double> fourier_;
    Array twist_;
  };

  Partitions(const Filtering& filtering, const KernelSet& kernels);

  /// Returns what a number adds to the square of a norm. It is 0 only for 0.
  static double energy_of(double x) { return x * x + (x != 0 ? 0x1p-1000 : 0); }

  Index taps;
  Index filters;  ///< They run by output channel, and then by the input channel within its group.

  /// Tap k of a filter meets the input that is k steps old.
  std::vector<double> weights;

  /// This tells for each filter which of its runs of `first_size` taps are all zeros.
  std::vector<bool> gaps;

  bool are_finite = true;
  bool are_integers = true;
  std::vector<filters::TapColumns<double>> heads;
  std::vector<Level> levels;
};

}  // namespace faltung::streams
