// transposed-phases: the outputs of a transposed convolution that lie a stride apart meet the same
// taps. Each such phase is an ordinary convolution with those taps reversed, so no zero is inserted
// and none is multiplied.
#include <numeric>
#include <vector>

#include "core/text.hpp"
#include "runtime/parallel.hpp"
#include "solvers/image.hpp"
#include "solvers/machine.hpp"
#include "solvers/offers.hpp"

namespace faltung {
namespace {

/// Keeps a plan's size and its planning time bounded.
constexpr Index most_phases = 1 << 16;

/// Each phase writes to every cache line of the result, which a part does not reckon with.
constexpr double scattering = 1.15;

/// The outputs `phase`, `phase` + stride, ... along one axis.
struct AxisPhase {
  Window window;  ///< Its kernel is 0 if no tap reaches them.
  Index last_tap = 0;
  Index tap_step = 1;

  AxisPhase(const Window& w, Index phase) {
    const Index common = std::gcd(w.stride, w.dilation);
    tap_step = w.stride / common;
    window = {.input = w.input, .output = ceil_div(w.output - phase, w.stride), .kernel = 0};
    for (Index tap = 0; tap < std::min(w.kernel, tap_step); ++tap) {
      if ((phase + w.pad - tap * w.dilation) % w.stride != 0) continue;
      window.kernel = ceil_div(w.kernel - tap, tap_step);
      window.dilation = w.dilation / common;
      last_tap = tap + (window.kernel - 1) * tap_step;
      window.pad = (last_tap * w.dilation - phase - w.pad) / w.stride;
      break;
    }
  }
};

Index phases_along(const Window& w) { return std::min(w.stride, w.output); }

Index count_phases(const ConvProblem& p) {
  return phases_along(p.axes[0]) * phases_along(p.axes[1]) * phases_along(p.axes[2]);
}

struct Part {
  PlanPtr plan;
  Index weight = 0;  ///< Where its operands start.
  Index residual = 0;
  Index output = 0;
  std::size_t packed = 0;
};

template <class T>
class PhasesPlan final : public Plan {
 public:
  PhasesPlan(const ConvProblem& problem, const Resources& resources, const PartPlanner& planner)
      : p_(problem),
        kernels_(kernels_for<T>(*resources.kernels, problem.dtype)),
        sums_(problem.output),
        images_(problem.batch) {
    if (p_.pooled()) hold_unpooled(Machine(resources, p_.dtype));
    Resources rest = resources;
    rest.workspace_limit -= std::min(unpooled_bytes_, rest.workspace_limit);
    for (Index number = 0; number < count_phases(p_); ++number) {
      Part& part = parts_.emplace_back();
      part.plan = planner.plan(rewrite(number, part), rest);
      const Summary& added = part.plan->summary();
      part.packed = summary_.packing.bytes;
      summary_.cost += added.cost * (count_phases(p_) > 1 ? scattering : 1);
      summary_.threads = std::max(summary_.threads, added.threads);
      summary_.workspace_bytes =
          std::max(summary_.workspace_bytes, unpooled_bytes_ + added.workspace_bytes);
      summary_.packing.bytes += added.packing.bytes;
      summary_.packing.form += concat(part.weight, ':', added.packing.form, ';');
    }
    summary_.cost *= real(ceil_div(p_.batch, images_));
    summary_.details =
        concat(parts_.size(), " phases; the first has ", parts_[0].plan->summary().details);
  }

  void pack(const void* weight, void* packed) const override {
    for (const Part& part : parts_) {
      if (part.plan->summary().packing.bytes == 0) continue;
      part.plan->pack((Source(weight, p_.dtype) + part.weight).data,
                      static_cast<std::byte*>(packed) + part.packed);
    }
  }

  void run(const Operands& operands, const Context& context) const override {
    Context rest = context;
    rest.workspace = context.workspace.subspan(unpooled_bytes_);
    for (Index done = 0; done < p_.batch; done += images_) {
      const Index first = std::min(done, p_.batch - images_);  // Rather than fall short.
      const Source residual = Source(operands.residual, p_.dtype) + first * p_.residual.outer;
      const Target output = Target(operands.output, p_.dtype) + first * p_.output.outer;
      const Target sums = p_.pooled() ? Target(context.workspace.data(), p_.dtype) : output;
      for (const Part& part : parts_) {
        part.plan->run(
            {.input = (Source(operands.input, p_.dtype) + first * p_.input.outer).data,
             .weight = (Source(operands.weight, p_.dtype) + part.weight).data,
             .packed = moved(static_cast<const std::byte*>(operands.packed), part.packed),
             .bias = operands.bias,
             .residual = (residual + part.residual).data,
             .output = (sums + part.output).data},
            rest);
      }
      if (p_.pooled()) pool({sums.data, p_.dtype}, output, rest);
    }
  }

 private:
  /// A pooling window spans phases, so whole images are formed before they are pooled.
  void hold_unpooled(const Machine& machine) {
    const Index channels = p_.groups * p_.out_channels;
    const Index room = std::min(machine.l3 / 8, machine.workspace / 2);
    images_ = Blocks(p_.batch, std::max<Index>(1, room / (channels * p_.pixels()))).size;
    const PixelStrides dense(
        channels, {images_, p_.axes[0].output, p_.axes[1].output, p_.axes[2].output},
        p_.output.channel == 1 ? Layout::channels_last : Layout::channels_first);
    sums_ = {dense.pixel[0], dense.channel, {dense.pixel[1], dense.pixel[2], dense.pixel[3]}};
    unpooled_bytes_ = machine.bytes(images_ * channels * p_.pixels());
  }

  void pool(Source sums, Target output, const Context& context) const {
    parallel_for(context, {images_, summary_.threads}, [&](Index image, const Worker&) {
      const Box box = {Range{image, 1}, Range{0, p_.pool[0].output}, Range{0, p_.pool[1].output},
                       Range{0, p_.pool[2].output}};
      max_pool<T>(kernels_, with_batch(p_.batch, p_.pool), sums + image * sums_.outer, sums_,
                  {(output + image * p_.output.outer).data, p_.output}, p_.groups * p_.out_channels,
                  box);
    });
  }

  /// The phase with this number as a convolution; sets the offsets of its operands.
  ConvProblem rewrite(Index number, Part& part) const {
    ConvProblem conv = p_;
    conv.pass = Pass::forward;
    conv.batch = images_;
    conv.output = sums_;
    conv.weight.outer = p_.weight.channel;
    conv.weight.channel = p_.weight.outer;
    for (int axis = spatial_axes - 1; axis >= 0; --axis) {
      const Window& w = p_.axes[axis];
      const Index phase = number % phases_along(w);
      number /= phases_along(w);
      const AxisPhase along(w, phase);
      conv.axes[axis] = along.window;
      if (along.window.kernel == 0) {
        conv.axes[axis].kernel = 1;
        conv.in_channels = 0;
      }
      conv.pool[axis] = {.input = along.window.output, .output = along.window.output};
      part.weight += along.last_tap * p_.weight.spatial[axis];
      part.residual += phase * p_.residual.spatial[axis];
      part.output += phase * sums_.spatial[axis];
      conv.weight.spatial[axis] *= -along.tap_step;
      conv.residual.spatial[axis] *= w.stride;
      conv.output.spatial[axis] *= w.stride;
    }
    return conv;
  }

  ConvProblem p_;
  const Kernels<T>& kernels_;
  ImageStrides sums_;  ///< Of the result before pooling.
  Index images_;       ///< Those that are formed at once.
  std::size_t unpooled_bytes_ = 0;
  std::vector<Part> parts_;
};

}  // namespace

Offer offer_phases(const ConvProblem& problem, const Resources& resources,
                   const PartPlanner& parts) {
  if (problem.pass != Pass::input_gradient) return Refusal{"needs a transposed convolution"};
  if (count_phases(problem) > most_phases) {
    return Refusal{concat("needs strides whose product is at most ", most_phases)};
  }
  return make_plan<PhasesPlan>(problem.dtype, problem, resources, parts);
}

}  // namespace faltung
