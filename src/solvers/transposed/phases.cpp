// transposed-phases: the outputs of a transposed convolution that lie a stride apart form a phase,
// and meet the same taps. The problem reduces to one ordinary convolution for each phase, with its
// taps reversed, so no zero is inserted and none is multiplied.
#include <numeric>
#include <vector>

#include "core/text.hpp"
#include "runtime/parallel.hpp"
#include "solvers/machine.hpp"
#include "solvers/offers.hpp"
#include "solvers/output_stage.hpp"

namespace faltung {
namespace {

/// Each phase has a plan of its own, so this bounds the plan's size and its planning time.
constexpr Index most_phases = 1 << 16;

/// The ordinary convolution, along one axis, that forms the outputs phase, phase + stride, ...
struct AxisPhase {
  Window window;       ///< Its kernel is 0 if no tap reaches these outputs.
  Index last_tap = 0;  ///< The phase's kernel starts at this tap of the weight, and runs backwards.
  Index tap_step = 1;  ///< The phase's taps lie so far apart in the weight.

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

/// The plan for one phase, and the offsets at which its operands start.
struct PhasePart : Choice {
  Index weight = 0;
  Index residual = 0;
  Index output = 0;
  std::size_t packed = 0;  ///< This offset counts bytes, and the others count elements.
};

/// The rewriting of a problem into its phases, and their cost.
class Phases {
 public:
  ImageStrides sums;  ///< The result has these strides before pooling.
  Types types;        ///< The phases have these types.
  Index images;       ///< So many images are formed at once.
  std::size_t unpooled_bytes = 0;

  Phases(const ConvProblem& problem, const Machine& machine)
      : sums(problem.output), types(problem.types), images(problem.batch), p_(problem) {
    if (p_.pooled()) hold_unpooled(machine);
  }

  /// Returns the convolution of the phase with this number, and adds its offsets to `part`.
  ConvProblem rewrite(Index number, PhasePart& part) const {
    ConvProblem conv = p_;
    conv.pass = Pass::forward;
    conv.types = types;
    conv.epilogue.blends = p_.epilogue.blends && !p_.pooled();
    conv.batch = images;
    conv.output = sums;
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
      part.output += phase * sums.spatial[axis];
      conv.weight.spatial[axis] *= -along.tap_step;
      conv.residual.spatial[axis] *= w.stride;
      conv.output.spatial[axis] *= w.stride;
    }
    return conv;
  }

  /// Returns the convolution of the phase that the first tap reaches, which has the most taps.
  ConvProblem fullest() const {
    Index number = 0;
    for (const Window& w : p_.axes) {
      number =
          number * phases_along(w) + (w.stride - w.pad % w.stride) % w.stride % phases_along(w);
    }
    PhasePart unused;
    return rewrite(number, unused);
  }

  /// Returns the cycles of all phases, if the fullest takes `fullest_cycles`. Asking for a bid for
  /// each phase would take too long.
  double cycles(double fullest_cycles, const Machine& machine) const {
    const Rates& rates = machine.rates;
    double reached = 1;  // This share of the phases is reached by some tap.
    double taps = 1;     // On average, such a phase has this share of the fullest one's taps.
    for (const Window& w : p_.axes) {
      const Index step = std::min(w.kernel, w.stride / std::gcd(w.stride, w.dilation));
      reached *= real(step) / real(w.stride);
      taps *= real(w.kernel) / real(round_up(w.kernel, step));
    }
    const auto count = real(count_phases(p_));
    const double results = real(images * p_.groups * p_.out_channels) * real(p_.pixels()) / count;
    const double full = (count > 1 ? rates.phases_part : 1) * fullest_cycles *
                        (taps + (1 - taps) * rates.phases_fixed);
    const Index run = p_.output.channel == 1 ? p_.groups * p_.out_channels : 1;
    const double empty = rates.task +
                         rates.phases_empty * results / real(std::min(run, machine.lanes)) +
                         machine.write_cycles({results / real(run), run, run * p_.axes[2].stride});
    return real(ceil_div(p_.batch, images)) * count *
           (reached * machine.cost_as_part(full) + (1 - reached) * machine.cost_as_part(empty));
  }

 private:
  /// A pooling window spans phases, so whole images are formed before they are pooled.
  void hold_unpooled(const Machine& machine) {
    if (p_.epilogue.blends) types.output = types.sums;
    const Index channels = p_.groups * p_.out_channels;
    const Index room = std::min(machine.l3 / 8, machine.workspace / 2);
    images = Blocks(p_.batch, std::max<Index>(1, room / (channels * p_.pixels()))).size;
    const PixelStrides dense(
        channels, output_sizes(images, p_.axes),
        p_.output.channel == 1 ? Layout::channels_last : Layout::channels_first);
    sums = {dense.pixel[0], dense.channel, {dense.pixel[1], dense.pixel[2], dense.pixel[3]}};
    unpooled_bytes = machine.bytes(images * channels * p_.pixels());
  }

  ConvProblem p_;
};

class PhasesPlan final : public Plan {
 public:
  /// `fullest` is the bid for Phases::fullest().
  PhasesPlan(const ConvProblem& problem, const Phases& phases, const Bid& fullest,
             const Resources& resources, const PartPlanner& planner)
      : p_(problem), kernels_(*resources.kernels), phases_(phases), parts_(count_phases(problem)) {
    const Resources rest = resources.without(phases.unpooled_bytes);
    const ConvProblem known = phases.fullest();
    const Choice known_part = fullest.accept();
    for (Index number = 0; number < std::ssize(parts_); ++number) {
      PhasePart& part = parts_[number];
      const ConvProblem conv = phases.rewrite(number, part);
      static_cast<Choice&>(part) = conv == known ? known_part : planner.plan(conv, rest);
      include(part.summary(), phases.unpooled_bytes);
      part.packed = summary_.packing.bytes;
      if (!p_.prepared) continue;
      summary_.packing.bytes += part.summary().packing.bytes;
      summary_.packing.form += concat(part.weight, ':', part.summary().packing.form, ';');
    }
  }

  std::string describe() const override {
    return concat(parts_.size(), " phases; the first runs ", parts_[0].describe());
  }

  void pack(const void* weight, void* packed) const override {
    for (const PhasePart& part : parts_) {
      if (part.plan->summary().packing.bytes == 0) continue;
      part.plan->pack((Source(weight, p_.types.weight) + part.weight).data,
                      static_cast<std::byte*>(packed) + part.packed);
    }
  }

  void run(const Operands& operands, const Context& context) const override {
    Context rest = context;
    rest.workspace = context.workspace.subspan(phases_.unpooled_bytes);
    for (Index done = 0; done < p_.batch; done += phases_.images) {
      // The last round starts early rather than fall short, and pools only its new images.
      const Index first = std::min(done, p_.batch - phases_.images);
      const PartOffsets offsets = {.input = first * p_.input.outer,
                                   .residual = first * p_.residual.outer,
                                   .output = first * p_.output.outer};
      Operands images = offset_by(operands, p_.types, offsets);
      if (p_.pooled()) images.output = context.workspace.data();
      for (const PhasePart& part : parts_) {
        Operands phase =
            offset_by(images, phases_.types,
                      {.weight = part.weight, .residual = part.residual, .output = part.output});
        phase.packed = moved(static_cast<const std::byte*>(operands.packed), part.packed);
        part.plan->run(phase, rest);
      }
      if (!p_.pooled()) continue;
      const Source unpooled(images.output, phases_.types.output);
      const auto pool =
          p_.types.sums == DType::float64 ? &PhasesPlan::pool<double> : &PhasesPlan::pool<float>;
      (this->*pool)(operands, unpooled + (done - first) * phases_.sums.outer,
                    {done, first + phases_.images - done}, rest);
    }
  }

 private:
  /// Pools these images into the output. `unpooled` points at the first of them.
  template <class T>
  void pool(const Operands& operands, Source unpooled, Range images, const Context& context) const {
    const OutputStage<T> stage(kernels_for<T>(kernels_, p_.types), p_.epilogue, operands);
    const ImageBlock<Target> output = {{operands.output, p_.types.output}, p_.output};
    parallel_for(context, {images.size, summary_.threads}, [&](Index image, const Worker&) {
      const Box box = {Range{images.first + image, 1}, Range{0, p_.pool[0].output},
                       Range{0, p_.pool[1].output}, Range{0, p_.pool[2].output}};
      stage.store_pooled(with_batch(p_.batch, p_.pool),
                         {unpooled + image * phases_.sums.outer, phases_.sums}, output.at(0, box),
                         p_.groups * p_.out_channels, box);
    });
  }

  ConvProblem p_;
  const KernelSet& kernels_;
  Phases phases_;
  std::vector<PhasePart> parts_;
};

}  // namespace

Offer offer_phases(const ConvProblem& problem, const BidRequest& request) {
  if (problem.pass != Pass::input_gradient) return Refusal{"needs a transposed convolution"};
  if (count_phases(problem) > most_phases) {
    return Refusal{concat("needs strides whose product is at most ", most_phases)};
  }
  const Machine machine(request.resources, problem);
  const Phases phases(problem, machine);
  const Bid part = request.parts.bid(phases.fullest(),
                                     request.resources.without(phases.unpooled_bytes), any_cost);
  return Bid{phases.cycles(part.cost, machine), phases.unpooled_bytes + part.workspace_bytes,
             [=, resources = request.resources, planner = &request.parts] {
               return std::make_shared<PhasesPlan>(problem, phases, part, resources, *planner);
             }};
}

}  // namespace faltung
