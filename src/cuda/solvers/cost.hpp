// The GPU's cost model, in nanoseconds. It is a roofline: a kernel costs one launch, plus the
// longer of its arithmetic and its memory traffic. An efficiency is the fraction of a peak rate
// that a kernel reaches. All efficiencies are estimates; none has been fitted to a GPU.
#pragma once

#include <algorithm>

#include "core/problem.hpp"
#include "faltung/gpu.hpp"

namespace faltung::cuda {

/// Each kernel that is queued on a stream adds so many nanoseconds.
inline constexpr double launch_cost = 3000;

/// A kernel that only streams data reaches this fraction of the peak memory bandwidth.
inline constexpr double streaming_efficiency = 0.8;

/// Returns the time of one kernel that reaches the fraction `efficiency` of the float32 peak. With
/// tensor cores that fraction exceeds 1.
inline double kernel_cost(const Gpu& gpu, double bytes, double multiply_adds = 0,
                          double efficiency = 1) {
  return launch_cost + std::max(bytes / (streaming_efficiency * gpu.bandwidth),
                                2 * multiply_adds / (efficiency * gpu.gflops));
}

inline double real(Index count) { return static_cast<double>(count); }

inline Index divide_up(Index total, Index part) { return (total + part - 1) / part; }

/// The least memory traffic and arithmetic that a convolution needs. Array sizes are in bytes.
struct Work {
  double input = 0;
  double weight = 0;
  double sums = 0;    ///< This is the size of the result before pooling.
  double output = 0;  ///< This is the size of the result after pooling.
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
