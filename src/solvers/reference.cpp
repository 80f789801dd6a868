// reference and reference-product: they compute the definitions, one element at a time, in double
// precision. They need no scratch, so some algorithm runs under any workspace limit.
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <optional>

#include "kernels/cell_set.hpp"
#include "runtime/parallel.hpp"
#include "solvers/offers.hpp"
#include "solvers/output_stage.hpp"
#include "solvers/thread_team.hpp"

namespace faltung {
namespace {

// These costs are set high, so that the references are the last resort even for a tiny problem.
constexpr double cycles_per_term = 8;
constexpr double cycles_per_element = 200;
constexpr double cycles_per_call = 100'000;

/// A task has about so many terms: enough to repay its overhead, and few for a prompt interrupt.
constexpr double terms_per_task = 1e5;

/// Finding where a tap reads costs as much as so many terms.
constexpr Index terms_per_lookup = 4;

double activate(const Activation& activation, double x) {
  const auto clamp = [](double y, double high) { return y < 0 ? 0 : y > high ? high : y; };
  switch (activation.kind) {
    case Activation::none: break;
    case Activation::relu: return x < 0 ? 0 : x;
    case Activation::relu6: return clamp(x, 6);
    case Activation::leaky_relu: return x < 0 ? x * activation.slope : x;
    case Activation::gelu: return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case Activation::silu: return x / (1 + std::exp(-x));
    case Activation::hardswish: return x * clamp(x + 3, 6) / 6;
    case Activation::sigmoid: return 1 / (1 + std::exp(-x));
    case Activation::tanh: return std::tanh(x);
  }
  return x;
}

/// The work of a problem: its result has so many elements, each of which is a sum of `terms`.
struct Sums {
  Index elements;
  double terms;

  double cycles() const { return real(elements) * (terms * cycles_per_term + cycles_per_element); }
};

/// The arithmetic of one element, whose sum has the type T in other plans.
template <class T>
class ElementSteps {
 protected:
  ElementSteps(const KernelSet& kernels, const Types& types, const Epilogue& epilogue)
      : kernels_(kernels_for<T>(kernels, types)), types_(types), epilogue_(epilogue) {}

  /// Returns the product of the input and the weight at these offsets.
  double term(const Operands& operands, Index input, Index weight) const {
    return read(Source(operands.input, types_.input) + input) *
           read(Source(operands.weight, types_.weight) + weight);
  }

  /// Applies the post-ops of this channel, with the residual at this offset.
  double finish(const Operands& operands, double sum, Index channel, Index residual) const {
    const PostOps<T> ops = OutputStage<T>(kernels_, epilogue_, operands).post_ops(channel, {});
    if (ops.scale != nullptr) sum *= *ops.scale;
    if (ops.bias != nullptr) sum += *ops.bias;
    if (epilogue_.residual) sum += read(Source(operands.residual, types_.residual) + residual);
    return activate(ops.activation, sum);
  }

  void store(const Operands& operands, Index at, double value) const {
    const auto rounded = static_cast<T>(value);
    OutputStage<T>(kernels_, epilogue_, operands)
        .store(&rounded, Target(operands.output, types_.output) + at, CopyAxes{});
  }

 private:
  double read(Source element) const {
    if (element.dtype == dtype_of<T>) return *element.as<const T>();
    T value;
    copy(kernels_, element, &value, {});
    return value;
  }

  const Kernels<T>& kernels_;
  Types types_;
  Epilogue epilogue_;
};

/// A double holds every integer that these steps form.
template <>
class ElementSteps<std::int32_t> {
 protected:
  ElementSteps(const KernelSet& kernels, const Types& types, const Epilogue& epilogue)
      : cells_(*kernels.cells), types_(types), activation_(epilogue.activation) {}

  double term(const Operands& operands, Index input, Index weight) const {
    return (read(Source(operands.input, types_.input) + input) -
            operands.quantization->input_zero) *
           read(Source(operands.weight, types_.weight) + weight);
  }

  double finish(const Operands& operands, double sum, Index channel, Index residual) const {
    auto cell = static_cast<Cell>(static_cast<std::int64_t>(sum));
    const Operands own = offset_by(operands, types_, {.channel = channel, .residual = residual});
    cells_.finish({.sums = {&cell},
                   .rows = 1,
                   .columns = 1,
                   .step = 0,
                   .bias = static_cast<const std::int32_t*>(own.bias),
                   .scale = static_cast<const float*>(own.scale),
                   .shift = moved(own.quantization->shift, channel),
                   .weight_sums = nullptr,
                   .zero = 0,
                   .quantization = own.quantization,
                   .activation = activation_,
                   .type = types_.output,
                   .residual = {static_cast<const std::byte*>(own.residual)},
                   .to = {reinterpret_cast<std::byte*>(&cell)}});
    return read({&cell, types_.output});
  }

  void store(const Operands& operands, Index at, double value) const {
    const Target to = Target(operands.output, types_.output) + at;
    with_type(to.dtype, [&]<class Stored>(Stored) {
      if constexpr (std::is_arithmetic_v<Stored>) *to.as<Stored>() = static_cast<Stored>(value);
    });
  }

 private:
  template <class Stored>
  static Stored load(Source element) {
    Stored value;
    std::memcpy(&value, element.data, sizeof value);
    return value;
  }

  static double read(Source element) {
    if (element.dtype == DType::uint8) return load<std::uint8_t>(element);
    if (element.dtype == DType::int8) return load<std::int8_t>(element);
    if (element.dtype == DType::int16) return load<std::int16_t>(element);
    if (element.dtype == DType::int32) return load<std::int32_t>(element);
    return load<float>(element);
  }

  const CellSet& cells_;
  Types types_;
  Activation activation_;
};

/// The base of the reference plans, which shares out the elements.
template <class T>
class ElementPlan : public Plan, protected ElementSteps<T> {
 public:
  std::string describe() const override { return "one element at a time, in float64"; }

 protected:
  template <class Problem>
  ElementPlan(const Problem& p, const Sums& sums, const Resources& resources)
      : ElementSteps<T>(*resources.kernels, p.types, p.epilogue),
        elements_(sums.elements, 1 + static_cast<Index>(terms_per_task / (sums.terms + 1))) {
    summary_.threads = ThreadTeam(resources, sums.cycles()).divide(elements_.count, 0).threads;
  }

  template <class Compute>
  void for_each_element(const Context& context, const Compute& compute) const {
    parallel_for(context, {elements_.count, summary_.threads}, [&](Index task, const Worker&) {
      const Range range = elements_[task];
      for (Index element = range.first; element < range.end(); ++element) compute(element);
    });
  }

 private:
  Blocks elements_;
};

template <template <class> class TypedPlan, class Problem>
Bid bid_by_elements(const Problem& p, const Sums& sums, const Resources& resources) {
  Bid bid = {sums.cycles() + cycles_per_call, 0, builder<TypedPlan>(p, sums, resources)};
  if (p.types.are_integers())
    bid.build = [=] { return std::make_shared<TypedPlan<std::int32_t>>(p, sums, resources); };
  return bid;
}

Index volume(const Windows& windows, Index Window::*size) {
  return windows[0].*size * windows[1].*size * windows[2].*size;
}

/// Returns the position with this number in a box whose sizes are the windows' member `size`.
Extent unravel(Index number, const Windows& windows, Index Window::*size) {
  const Index width = windows[2].*size;
  const Index height = windows[1].*size;
  return {number / width / height, number / width % height, number % width};
}

Index offset(const ImageStrides& strides, Index outer, Index channel, const Extent& at) {
  return outer * strides.outer + channel * strides.channel + at[0] * strides.spatial[0] +
         at[1] * strides.spatial[1] + at[2] * strides.spatial[2];
}

/// Returns where a tap of the window at `position` reads, or nothing if it meets a zero.
std::optional<Extent> source_of(const Windows& windows, const Extent& position, const Extent& tap,
                                Pass pass, PaddingMode mode) {
  Extent source;
  for (int axis = 0; axis < spatial_axes; ++axis) {
    const Window& w = windows[axis];
    Index at = position[axis] * w.stride + tap[axis] * w.dilation - w.pad;
    if (pass == Pass::input_gradient) {
      at = position[axis] + w.pad - tap[axis] * w.dilation;
      if (at % w.stride != 0) return std::nullopt;
      at /= w.stride;
    }
    if (at < 0 || at >= w.input) {
      if (mode == PaddingMode::zeros) return std::nullopt;
      if (mode == PaddingMode::reflect) at = at < 0 ? -at : 2 * (w.input - 1) - at;
      if (mode == PaddingMode::replicate) at = at < 0 ? 0 : w.input - 1;
      if (mode == PaddingMode::circular) at += at < 0 ? w.input : -w.input;
    }
    source[axis] = at;
  }
  return source;
}

template <class T>
class ReferenceConv final : public ElementPlan<T> {
 public:
  ReferenceConv(const ConvProblem& p, const Sums& sums, const Resources& resources)
      : ElementPlan<T>(p, sums, resources), p_(p) {}

  void run(const Operands& operands, const Context& context) const override {
    const Index pixels = volume(p_.pool, &Window::output);
    const Index channels = p_.groups * p_.out_channels;
    this->for_each_element(context, [&](Index element) {
      const Extent pixel = unravel(element % pixels, p_.pool, &Window::output);
      const Index channel = element / pixels % channels;
      const Index image = element / pixels / channels;
      double largest = -std::numeric_limits<double>::infinity();
      for (Index tap = 0; tap < volume(p_.pool, &Window::kernel); ++tap) {
        const auto at = source_of(p_.pool, pixel, unravel(tap, p_.pool, &Window::kernel),
                                  Pass::forward, PaddingMode::zeros);
        if (!at) continue;
        const double candidate = value(operands, image, channel, *at);
        if (candidate > largest || std::isnan(candidate)) largest = candidate;
      }
      this->store(operands, offset(p_.output, image, channel, pixel), largest);
    });
  }

 private:
  double value(const Operands& operands, Index image, Index out, const Extent& pixel) const {
    const Index group = out / p_.out_channels;
    const Index member = out % p_.out_channels;
    double sum = 0;
    for (Index number = 0; number < p_.taps(); ++number) {
      const Extent tap = unravel(number, p_.axes, &Window::kernel);
      const auto source = source_of(p_.axes, pixel, tap, p_.pass, p_.padding_mode);
      for (Index in = 0; source && in < p_.in_channels; ++in) {
        const Index weight = p_.pass == Pass::forward ? offset(p_.weight, member, in, tap)
                                                      : offset(p_.weight, in, member, tap);
        sum += this->term(operands, offset(p_.input, image, group * p_.in_channels + in, *source),
                          group * p_.weight_group + weight);
      }
    }
    return this->finish(operands, sum, out * bias_step_of(p_),
                        offset(p_.residual, image, out, pixel));
  }

  ConvProblem p_;
};

template <class T>
class ReferenceGradient final : public ElementPlan<T> {
 public:
  ReferenceGradient(const ConvProblem& p, const Sums& sums, const Resources& resources)
      : ElementPlan<T>(p, sums, resources), p_(p) {}

  void run(const Operands& operands, const Context& context) const override {
    this->for_each_element(context, [&](Index element) {
      const Extent tap = unravel(element % p_.taps(), p_.axes, &Window::kernel);
      const Index in = element / p_.taps() % p_.in_channels;
      const Index out = element / p_.taps() / p_.in_channels;
      const Index group = out / p_.out_channels;
      double sum = 0;
      for (Index number = 0; number < p_.pixels(); ++number) {
        const Extent pixel = unravel(number, p_.axes, &Window::output);
        const auto source = source_of(p_.axes, pixel, tap, Pass::forward, p_.padding_mode);
        for (Index image = 0; source && image < p_.batch; ++image) {
          sum += this->term(operands, offset(p_.input, image, group * p_.in_channels + in, *source),
                            offset(p_.output, image, out, pixel));
        }
      }
      this->store(operands,
                  group * p_.weight_group + offset(p_.weight, out % p_.out_channels, in, tap), sum);
    });
  }

 private:
  ConvProblem p_;
};

template <class T>
class ReferenceProduct final : public ElementPlan<T> {
 public:
  ReferenceProduct(const MatmulProblem& p, const Sums& sums, const Resources& resources)
      : ElementPlan<T>(p, sums, resources), p_(p) {}

  void run(const Operands& operands, const Context& context) const override {
    this->for_each_element(context, [&](Index element) {
      BatchAxis at;  // It adds up the offsets of the element's operands.
      const auto take_digit = [&](const BatchAxis& axis) {
        const Index steps = Blocks(axis.size, 1).take(element).first;
        for (const auto operand :
             {&BatchAxis::a, &BatchAxis::b, &BatchAxis::bias, &BatchAxis::residual, &BatchAxis::c})
          at.*operand += steps * axis.*operand;
      };
      take_digit({p_.n, 0, p_.b.column, p_.bias.column, p_.residual.column, p_.c.column});
      take_digit({p_.m, p_.a.row, 0, p_.bias.row, p_.residual.row, p_.c.row});
      for (int axis = p_.batch_rank - 1; axis >= 0; --axis) take_digit(p_.batch[axis]);
      double sum = 0;
      for (Index k = 0; k < p_.k; ++k)
        sum += this->term(operands, at.a + k * p_.a.column, at.b + k * p_.b.row);
      this->store(operands, at.c, this->finish(operands, sum, at.bias, at.residual));
    });
  }

 private:
  MatmulProblem p_;
};

}  // namespace

Offer offer_reference(const ConvProblem& p, const BidRequest& request) {
  const Sums sums = {p.batch * p.groups * p.out_channels * volume(p.pool, &Window::output),
                     real(p.taps()) * real(p.in_channels + terms_per_lookup) *
                         real(volume(p.pool, &Window::kernel))};
  return bid_by_elements<ReferenceConv>(p, sums, request.resources);
}

Offer offer_gradient_reference(const ConvProblem& p, const BidRequest& request) {
  const Sums sums = {p.groups * p.out_channels * p.in_channels * p.taps(),
                     real(p.pixels()) * real(p.batch + terms_per_lookup)};
  return bid_by_elements<ReferenceGradient>(p, sums, request.resources);
}

Offer offer_reference_product(const MatmulProblem& p, const BidRequest& request) {
  const Sums sums = {p.batch_size() * p.m * p.n, real(p.k)};
  return bid_by_elements<ReferenceProduct>(p, sums, request.resources);
}

}  // namespace faltung
