// The GPU's cost model, in nanoseconds: a launch, and then the longer of the arithmetic and the
// traffic. Its shares of the peaks are estimates; none has been fitted to a GPU.
#pragma once

#include <algorithm>

#include "core/problem.hpp"
#include "faltung/gpu.hpp"

namespace faltung::cuda {

/// What one more kernel adds to a stream.
inline constexpr double launch_cost = 3000;

/// What a kernel that only streams reaches of the memory's peak.
inline constexpr double streaming_share = 0.8;

/// `share` is what the kernel reaches of the float32 peak; tensor cores have more than 1.
inline double kernel_cost(const Gpu& gpu, double bytes, double multiply_adds = 0,
                          double share = 1) {
  return launch_cost + std::max(bytes / (streaming_share * gpu.bandwidth),
                                2 * multiply_adds / (share * gpu.gflops));
}

inline double real(Index count) { return static_cast<double>(count); }

/// The least that a convolution's arrays hold, and the least that it takes.
struct Work {
  double input = 0;  ///< In bytes.
  double weight = 0;
  double sums = 0;    ///< The result before pooling,
  double output = 0;  ///< and after.
  double multiply_adds = 0;

  explicit Work(const ConvProblem& p) {
    const auto real = [](Index count) { return static_cast<double>(count); };
    const auto positions = [&](const Windows& windows, Index Window::*size) {
      return real(p.batch) * real(windows[0].*size) * real(windows[1].*size) *
             real(windows[2].*size);
    };
    const double bytes = real(p.groups * size_of(p.types.input));
    const double filters = real(p.in_channels) * real(p.out_channels) * real(p.taps());
    input = bytes * real(p.in_channels) * positions(p.axes, &Window::input);
    weight = bytes * filters;
    sums = bytes * real(p.out_channels) * positions(p.axes, &Window::output);
    output = bytes * real(p.out_channels) * positions(p.pool, &Window::output);
    multiply_adds =
        real(p.groups) * filters *
        positions(p.axes, p.pass == Pass::input_gradient ? &Window::input : &Window::output);
  }
};

}  // namespace faltung::cuda
