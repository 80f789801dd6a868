// Works out how much memory a problem's operands cover, and lays them out in one block of noise.
#include "planner/sample_operands.hpp"

#include <algorithm>
#include <initializer_list>
#include <random>
#include <vector>

#include "kernels/select.hpp"
#include "runtime/gpu.hpp"
#include "runtime/memory.hpp"

namespace faltung {
namespace {

using Span = SampleOperands::Span;

struct Extent {
  Index size;
  Index stride;
};

Span extended(Span span, DType dtype, std::initializer_list<Extent> axes) {
  for (const auto [size, stride] : axes) {
    if (size == 0) return {};
    (stride < 0 ? span.low : span.high) +=
        static_cast<double>(size - 1) * static_cast<double>(stride * size_of(dtype));
  }
  return span;
}

Span span_of(DType dtype, std::initializer_list<Extent> axes) {
  return extended({0, static_cast<double>(size_of(dtype)), dtype}, dtype, axes);
}

/// Returns the bytes to reserve for an array, with room to put its first element on a cache line.
std::size_t room_for(const Span& span) {
  return static_cast<std::size_t>(span.high - span.low) + 128;
}

/// Fills an array with normally distributed numbers. The time of the accuracy checks and of paired
/// sums depends on the data, which must therefore be as ordinary as a caller's.
template <class Stored>
void fill_with_noise(Stored* first, Index count, std::minstd_rand& random,
                     Cancellation* cancellation) {
  constexpr Index period = 4099;  // It is prime, so that no two nearby rows or channels are equal.
  using Real = std::conditional_t<std::same_as<Stored, double>, double, float>;
  std::normal_distribution<Real> normal;
  std::vector<Real> noise(std::min(count, period));
  std::ranges::generate(noise, [&] { return normal(random); });
  const Copies& copies = copies_for(*available_kernels().front(), dtype_of<Stored>);
  for (Index done = 0; done < count; done += period) {
    if (cancellation != nullptr && cancellation->poll()) break;
    const CopyAxis run = {std::min(period, count - done), 1, 1};
    copies.write(noise.data(), first + done, &run, 1);
  }
}

/// Any run of these words is a small normal number of either sign, in all four types. That is
/// enough for a GPU, whose time does not depend on the data.
std::array<std::uint16_t, 8192> make_noise() {
  std::minstd_rand random;  // NOLINT(cert-msc51-cpp): the same noise each time is what is wanted.
  std::array<std::uint16_t, 8192> words{};
  for (std::uint16_t& word : words) word = 0x3400 | (random() & 0x83ff);
  return words;
}

std::shared_ptr<void> noise_on_gpu(std::size_t bytes, const Gpu& gpu) {
  const auto noise = make_noise();
  const std::size_t repeats = bytes / sizeof noise + 1;
  std::shared_ptr<void> memory = allocate_on_gpu(gpu, (repeats + 1) * sizeof noise);
  auto* const first = static_cast<Float16*>(memory.get());
  const Dims shape = {static_cast<Index>(repeats), std::ssize(noise)};
  gpu_library().driver.upload(std::as_bytes(std::span(noise)), first, current_stream());
  gpu_library().copy({first, shape, {0, 1}}, {first + noise.size(), shape}, current_stream());
  return memory;
}

}  // namespace

double SampleOperands::Shape::bytes() const {
  double total = 0;
  for (const Span& span : {input, weight, bias, residual, output}) total += span.high - span.low;
  return total;
}

SampleOperands::Shape SampleOperands::shape_of(const ConvProblem& p) {
  const auto image = [&](DType dtype, const ImageStrides& s, Index outer, Index channels,
                         const Windows& windows, Index Window::*size) {
    return span_of(dtype, {{outer, s.outer},
                           {channels, s.channel},
                           {windows[0].*size, s.spatial[0]},
                           {windows[1].*size, s.spatial[1]},
                           {windows[2].*size, s.spatial[2]}});
  };
  const bool of_weights = p.pass == Pass::weight_gradient;
  const bool forward = p.pass != Pass::input_gradient;
  const Index outs = p.groups * p.out_channels;
  const Span filters = image(of_weights ? p.types.output : p.types.weight, p.weight,
                             forward ? p.out_channels : p.in_channels,
                             forward ? p.in_channels : p.out_channels, p.axes, &Window::kernel);
  Shape shape = {
      .input =
          image(p.types.input, p.input, p.batch, p.groups * p.in_channels, p.axes, &Window::input),
      .weight = extended(filters, of_weights ? p.types.output : p.types.weight,
                         {{p.groups, p.weight_group}}),
      .bias = p.epilogue.bias == BiasKind::none ? Span{} : span_of(p.types.sums, {{outs, 1}}),
      .residual = p.epilogue.residual
                      ? image(p.types.residual, p.residual, p.batch, outs, p.axes, &Window::output)
                      : Span{},
      .output = image(of_weights ? p.types.weight : p.types.output, p.output, p.batch, outs, p.pool,
                      &Window::output)};
  if (of_weights) std::swap(shape.weight, shape.output);
  return shape;
}

SampleOperands::Shape SampleOperands::shape_of(const MatmulProblem& p) {
  const auto matrices = [&](DType dtype, Index rows, Index columns, MatrixStrides strides,
                            Index BatchAxis::*step) {
    Span span = span_of(dtype, {{rows, strides.row}, {columns, strides.column}});
    for (const BatchAxis& axis : p.batch) span = extended(span, dtype, {{axis.size, axis.*step}});
    return span;
  };
  return {.input = matrices(p.types.input, p.m, p.k, p.a, &BatchAxis::a),
          .weight = matrices(p.types.weight, p.k, p.n, p.b, &BatchAxis::b),
          .bias = p.epilogue.bias == BiasKind::none
                      ? Span{}
                      : matrices(p.types.sums, p.m, p.n, p.bias, &BatchAxis::bias),
          .residual = p.epilogue.residual
                          ? matrices(p.types.residual, p.m, p.n, p.residual, &BatchAxis::residual)
                          : Span{},
          .output = matrices(p.types.output, p.m, p.n, p.c, &BatchAxis::c)};
}

SampleOperands::SampleOperands(const Shape& shape, Cancellation* cancellation, const Gpu* gpu) {
  std::size_t bytes = 0;
  for (const Span& span : {shape.input, shape.weight, shape.bias, shape.residual, shape.output})
    bytes += room_for(span);
  memory_ = gpu != nullptr ? noise_on_gpu(bytes, *gpu) : allocate(bytes, "arrays to time on");
  auto* const start = static_cast<std::byte*>(memory_.get());

  std::size_t used = 0;
  std::minstd_rand random;  // NOLINT(cert-msc51-cpp): the same noise each time is what is wanted.
  const auto place = [&](const Span& span) -> void* {
    const std::size_t first = (used + static_cast<std::size_t>(-span.low) + 63) / 64 * 64;
    used += room_for(span);
    if (span.high <= span.low) return nullptr;
    if (gpu != nullptr) return start + first;
    std::byte* const lowest = start + first + static_cast<Index>(span.low);
    const Index count = static_cast<Index>(span.high - span.low) / size_of(span.type);
    with_type(span.type, [&]<class Stored>(Stored) {
      if constexpr (std::is_integral_v<Stored>) {
        // No time depends on an integer. One of 32 bits serves as a scale too, which is then 2^-7.
        const auto value = static_cast<Stored>(sizeof(Stored) == 4 ? 0x3c000000 : 1);
        std::fill_n(reinterpret_cast<Stored*>(lowest), count, value);
      } else {
        fill_with_noise(reinterpret_cast<Stored*>(lowest), count, random, cancellation);
      }
    });
    return start + first;
  };
  operands_ = {.input = place(shape.input),
               .weight = place(shape.weight),
               .bias = place(shape.bias),
               .residual = place(shape.residual),
               .output = place(shape.output),
               .blend = {.alpha = 0.5, .beta = 0.5}};  // The output then stays small.
  operands_.scale = operands_.bias;
}

}  // namespace faltung
